"""From files to a frozen, checked Agency. Nothing here calls a model or a tool."""
