from agency_agents.cli import main

main(prog_name="agency")
