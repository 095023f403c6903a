# What the stand-ins say under --twin. A second run with another --seed finds changes.
tools:
  settings:
    when: not (input.pages or input.feeds)
    reply:
      pages: [https://example.com/pricing]
      feeds: [https://example.com/feed.xml]
      at: 0
  fetch:
    one_of:
      - reply: {url: "{{ arguments.url }}", title: Pricing, text: "# Team plan\n\n$20 a month\n\nShared folders"}
      - reply: {url: "{{ arguments.url }}", title: Pricing, text: "# Team plan\n\n$15 a month\n\nShared folders"}
      - reply: {url: "{{ arguments.url }}", title: Pricing, text: "# Team plan\n\n$9 a month\n\nShared folders"}
  feed:
    one_of:
      - reply: [{time: null, title: Introducing offline mode, summary: Notes now sync later., link: "https://example.com/offline"}]
      - reply: [{time: null, title: We are hiring, summary: Join our team in Lisbon., link: "https://example.com/jobs"}]
roles:
  analyst:
    reply: {meaning: A twin stands in for the analyst here.}
  adviser:
    reply: {action: A twin stands in for the adviser here.}
