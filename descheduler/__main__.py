from descheduler.cli.main import main

raise SystemExit(main())
