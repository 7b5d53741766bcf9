// Splits the ranks into the even and the odd ones, and passes a number round each half.
// Start it with: tutti run -n 5 -- ./groups

#include <iostream>
#include <tutti/tutti.hpp>

int main() try {
  tutti::Communicator comm{tutti::Options::from_env()};
  std::optional<tutti::Communicator> half = comm.split(comm.rank() % 2);
  if (!half) return 1;  // only a negative color gives none

  const int next = (half->rank() + 1) % half->size();
  const int previous = (half->rank() + half->size() - 1) % half->size();
  const int own = comm.rank();
  int heard = -1;
  half->send_recv({tutti::Transfer::send(&own, 1, next), tutti::Transfer::recv(&heard, 1, previous)});
  comm.barrier();

  std::cout << "rank " + std::to_string(own) + " heard from rank " + std::to_string(heard) + '\n';
  return heard == 2 * previous + own % 2 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
