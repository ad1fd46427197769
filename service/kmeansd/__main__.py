from kmeansd.cli import main

raise SystemExit(main())
