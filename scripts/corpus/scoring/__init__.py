"""The programs on which the diagnosis is scored. A model wrote them without seeing the rules.

They were adjusted by their held-out errors and Keras' losses alone. No rule may be tuned on them.
"""
