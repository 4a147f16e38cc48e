"""The graph IR: typed SSA with regions, effects and symbolic sizes. Private.

graph = inputs, assumptions, node*, outputs
node  = outputs = primitive(operands, attributes) region*
region = a graph that may also use the values around it
"""
