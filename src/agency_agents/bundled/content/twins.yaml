# What the stand-ins say under --twin. Anything left out is invented to fit the contract.
roles:
  strategist:
    reply: {theme: "{{ input.request[:200] }}"}
