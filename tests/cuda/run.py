"""Runs differential cases through the CUDA target on the stand-in, each in a process of its own.

FIRESTEEL_TEST_STAND_IN=TIER python -m tests.cuda.run PATH...    (files `cases_*.py`, or folders)
"""

import sys
from pathlib import Path

from tests.cases import run as cases
from tests.cuda import stand_in


def main(paths):
    sys.dont_write_bytecode, judge = True, cases.judge

    def judge_on_stand_in(*question):
        stand_in.follow_environment()
        verdict, retired = judge(*question), stand_in.settle_accounts()
        return verdict or "".join(f"RETIRED: {each}" for each in retired[:1])

    cases.judge = judge_on_stand_in
    stand_in.library()
    verdicts = []
    for name, case in cases.load_cases(paths):
        verdicts.append(cases.judge_apart((case, "firesteel", False), 600))
        if verdicts[-1]:
            print(f"{name}: {verdicts[-1]}", flush=True)
    print(f"{verdicts.count('')} of {len(verdicts)} cases pass")
    return int(any(verdicts) or not verdicts)


if __name__ == "__main__":
    sys.exit(main([Path(each) for each in sys.argv[1:]]))
