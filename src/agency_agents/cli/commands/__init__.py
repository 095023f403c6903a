"""One module for each command, named as it is typed. Its `command` is loaded only when it is used."""
