import sys

from firesteel._cli import main

sys.exit(main())
