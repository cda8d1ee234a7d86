"""Answers leave-one-out on an X that is read a chunk at a time, and never held in one place.

Some families see their training rows only through sums: each class's count, means and sums of
products. A few weighted rows can have the same sums as millions, and ``condensing`` makes them.

``passes`` runs on the driver. The first pass condenses each chunk, and fetches a sample of the rows
for the audit. In the second, ``answering`` puts a chunk beside the condensed form of the others,
and gives that to the family's ordinary solver. So the algebra and its error bounds exist only once.
``refusing`` says what is covered.
"""
