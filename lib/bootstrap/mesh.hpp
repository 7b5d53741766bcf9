#pragma once

#include <functional>
#include <vector>

#include "lib/base/socket.hpp"
#include "lib/bootstrap/bootstrap.hpp"
#include "tutti/detail/protocol/limits.hpp"

namespace tutti::detail {

/// Where a rank may be called, the likeliest first.
using ListInterfaces = std::function<std::vector<Interface>()>;

/// Collective. Joins this rank to each of `peers` by a socket, and returns the sockets by rank. `local` is called only
/// if there are peers. Each pair takes the first address that works. Both
/// ends of each socket have proved the token.
std::vector<Fd> connect_mesh(Bootstrap& bootstrap, RankSet peers, const ListInterfaces& local);

/// The same for sockets that the ranks can do without. A peer that is not soon reached gets none, at both ends.
std::vector<Fd> try_mesh(Bootstrap& bootstrap, RankSet peers, const ListInterfaces& local);

}  // namespace tutti::detail
