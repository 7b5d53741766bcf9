// hello.cpp through the C interface. Start it with: tutti run -n 4 -- ./hello

#include <stdio.h>
#include <tutti/tutti.h>

int main(void) {
  tutti_comm* comm;
  tutti_status status = tutti_comm_create(&comm, NULL);
  int sum = tutti_rank(comm) + 1;
  if (status == TUTTI_OK) status = tutti_allreduce(comm, &sum, &sum, 1, TUTTI_I32, TUTTI_SUM, NULL);
  if (status != TUTTI_OK) {
    fprintf(stderr, "%s\n", tutti_last_error());
  } else if (tutti_rank(comm) == 0) {
    printf("1 + ... + %d = %d\n", tutti_size(comm), sum);
  }
  tutti_comm_destroy(comm);
  return status;
}
