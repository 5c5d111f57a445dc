from kl.cli.main import main

main()
