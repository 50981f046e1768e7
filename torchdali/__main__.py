from torchdali.cli import main

raise SystemExit(main())
