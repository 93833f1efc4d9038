"""From classes to text: expressions as the original wrote them, names, imports and formatting."""
