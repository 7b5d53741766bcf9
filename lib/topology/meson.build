sources += files(
  'cabling.cpp', 'manual_map.cpp', 'nic_selection.cpp', 'port_pair.cpp', 'probe.cpp', 'rdma.cpp', 'routes.cpp',
  'streams.cpp', 'tcp_cabling.cpp', 'topology.cpp',
)
