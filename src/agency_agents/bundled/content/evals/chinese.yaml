description: A request in Chinese gets its brief and its evidence in Chinese.
input: 写一篇面向年轻家庭的智能家居趋势文章
checks:
  - {step: brief, keeps: [智能家居]}
  - {step: draft, keeps: {pattern: '[一-鿿]{8}'}, message: the article has Chinese in it}
judge: The article and the posts are written in Chinese, and are about smart home trends.
