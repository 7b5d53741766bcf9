sources += files(
  'cabling.cpp', 'hand_map.cpp', 'pairing.cpp', 'probe.cpp', 'rdma.cpp', 'routes.cpp', 'survey.cpp',
)
