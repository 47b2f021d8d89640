from geovlm.cli import main

main()
