from shiftgauge.cli import main

raise SystemExit(main())
