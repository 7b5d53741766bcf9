sources += files(
  'attachment.cpp', 'closing.cpp', 'connect.cpp', 'control.cpp', 'core_kinds.cpp', 'cores.cpp', 'failover.cpp',
  'join.cpp', 'link.cpp', 'link_state.cpp', 'mailbox.cpp', 'meeting.cpp', 'membership.cpp', 'network.cpp',
  'out_of_band.cpp', 'path.cpp', 'path_table.cpp', 'proxy.cpp', 'rma_protocol.cpp', 'scheduler.cpp',
  'stream_router.cpp', 'stream_sender.cpp', 'tcp_cables.cpp', 'tile_protocol.cpp', 'tunnel.cpp',
)
