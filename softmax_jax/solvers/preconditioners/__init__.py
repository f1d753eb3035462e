"""Cheap stand-ins for the Hessian that ignore how the outputs interact.

Output c has the block Xᵀdiag(s·∂²ℓ/∂h_c²)X + l2·I. From best to cheapest, the kinds are:

- "blocks": every output's own block.
- "rows": one block for all outputs, and beside it the rows that matter most to each.
- "shared": one block for all outputs, up to a factor and a centre.
- "centred": the blocks' diagonals, about a centre for each output.
- "diagonal": the blocks' diagonals.

Each has `solve(g)`, which is roughly H⁻¹g, and `rebuilt(problem, theta, afresh)`. Unless that is
`afresh`, it may reuse costly parts of the one before.
"""
