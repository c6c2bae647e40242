from synth.cli.main import main

main(prog_name="synth")
