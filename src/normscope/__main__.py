from normscope.commands.main import main

main()
