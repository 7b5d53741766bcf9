sources += files(
  'connect.cpp', 'core_kinds.cpp', 'cores.cpp', 'ending.cpp', 'failover.cpp', 'link.cpp', 'link_state.cpp',
  'mailbox.cpp', 'p2p_protocol.cpp', 'path_table.cpp', 'proxy.cpp', 'replay_log.cpp', 'rma_protocol.cpp',
  'scheduler.cpp', 'slot_protocol.cpp', 'tunnel.cpp',
)
