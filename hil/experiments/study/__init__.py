"""The paper's comparison of four parameterizations."""
