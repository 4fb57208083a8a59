"""Instructions and built-ins that take several calls, as Python for the interpreter to inline.

A snapshot can be taken inside any of these, because their state is an ordinary frame. No program
sees those frames. A function whose body is `raise NotImplementedError` exists only in
src/interpreter/substitutes; the others also run for real, inside a generator that has escaped.
"""

# ruff: noqa: F403
from firesteel._prelude.arrays import *
from firesteel._prelude.attributes import *
from firesteel._prelude.autograd import *
from firesteel._prelude.basics import *
from firesteel._prelude.calls import *
from firesteel._prelude.consumers import *
from firesteel._prelude.control_flow import *
from firesteel._prelude.exceptions import *
from firesteel._prelude.flex import *
from firesteel._prelude.generators import *
from firesteel._prelude.gradients import *
from firesteel._prelude.indexing import *
from firesteel._prelude.iterators import *
from firesteel._prelude.itertools_ import *
from firesteel._prelude.operators import *
from firesteel._prelude.overrides import *
from firesteel._prelude.patterns import *
from firesteel._prelude.sequences import *
from firesteel._prelude.tables import *
from firesteel._prelude.wrappers import *
