options_sources = files('environment.cpp', 'peer_map.cpp', 'values.cpp')
