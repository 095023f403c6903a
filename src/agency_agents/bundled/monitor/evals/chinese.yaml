description: A profile in Chinese gets a report in Chinese.
twin: true  # so that no page is fetched
input:
  profile: 我们向小团队销售笔记应用，每月十二美元。
  pages: [https://example.com/]
checks:
  - {keeps: {pattern: '[一-鿿]{4}'}, message: the report is in Chinese}
  - forbids: [baseline]
