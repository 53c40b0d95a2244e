"""Rows that are spread over the processes, or ranks, of a torch.distributed group.

Every rank runs the same algorithm on the same merged results, and so meets the others at the same exchanges.
`calls` opens and closes a public call, `shards` is what the algorithms map over, and `group` carries the values.
"""
