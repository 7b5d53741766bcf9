/* Closing a communicator on a chain of three, as in lib/network/closing.cpp. Rank 1 relays between the others. Each
 * program puts to any peer at any time, and closes when it likes. With IDLE, that rank's program never closes.
 *
 * Checked: no put lands in memory that has been freed, every close returns, and if all close, all nodes leave.
 *
 * Left out: failures, lent memory, frozen proxies and the tunnel's own workings.
 *
 * Weakenings: FREE_EARLY (free without waiting for the peers' release), RELEASE_EARLY (release with a put in flight),
 * RELEASE_LATE (release only after closing too), RELAY_LEAVES (leave without regard to the others' partners). */

#define RANKS 3
#define RELAY 1
#ifndef IDLE
#define IDLE RANKS
#endif

mtype = { CLOSED, RELEASED };

/* What a rank keeps about one peer. */
typedef Peer {
  bool in_flight;   /* a put to it */
  bool closed;      /* it has said so, and gets no more puts */
  bool told;        /* that this rank has closed */
  bool released;    /* it has been told that no put will follow */
  bool released_by;
  bool gone         /* this rank has heard that it has left */
}

typedef Rank {
  Peer peer[RANKS];
  bool has_closed, has_freed, has_left;
  bool has_partner = true /* the far end, as the relay last heard */
}

Rank rank[RANKS];
chan tunnel[RANKS * RANKS] = [2] of { mtype };

#define r _pid
#define me rank[r]
#define A ((r + 1) % RANKS)
#define B ((r + 2) % RANKS)
#define FAR (RANKS - 1 - r)
#define TO(p) tunnel[RANKS * r + (p)]
#define FROM(p) tunnel[RANKS * (p) + r]
#define HAS_ROUTE(p) (r == RELAY || (p) == RELAY || !rank[RELAY].has_left)

#define IS_SETTLED(p) (me.peer[p].gone || (me.peer[p].released_by && (!me.peer[p].closed || me.peer[p].released)))
#define IS_DELIVERED(p) (me.peer[p].gone || len(TO(p)) == 0)
#ifdef FREE_EARLY
#define MAY_FREE(p) (!me.peer[p].in_flight)
#else
#define MAY_FREE(p) (!me.peer[p].in_flight && IS_SETTLED(p))
#endif
#if defined(RELEASE_EARLY)
#define MAY_RELEASE(p) true
#elif defined(RELEASE_LATE)
#define MAY_RELEASE(p) (!me.peer[p].in_flight && me.has_closed)
#else
#define MAY_RELEASE(p) (!me.peer[p].in_flight)
#endif
#ifdef RELAY_LEAVES
#define IS_NEEDED false
#else
#define IS_NEEDED (r == RELAY && rank[0].has_partner && rank[2].has_partner)
#endif

#define STEPS(p) \
  :: d_step { !me.has_closed && !me.peer[p].closed && !me.peer[p].in_flight && budget > 0 -> \
              budget--; me.peer[p].in_flight = true } \
  :: d_step { me.peer[p].in_flight && HAS_ROUTE(p) -> assert(!rank[p].has_freed); me.peer[p].in_flight = false } \
  :: d_step { me.has_closed && !me.has_freed && !me.peer[p].told && !me.peer[p].released_by && \
              !me.peer[p].in_flight -> TO(p) ! CLOSED; me.peer[p].told = true } \
  :: d_step { !me.has_left && me.peer[p].closed && !me.peer[p].released && MAY_RELEASE(p) -> \
              TO(p) ! RELEASED; me.peer[p].released = true } \
  :: d_step { !me.has_left && HAS_ROUTE(p) && FROM(p) ? [CLOSED] -> \
              FROM(p) ? _; me.peer[p].closed = true; me.peer[p].released_by = true } \
  :: d_step { !me.has_left && HAS_ROUTE(p) && FROM(p) ? [RELEASED] -> FROM(p) ? _; me.peer[p].released_by = true } \
  :: d_step { !me.has_left && rank[p].has_left && !me.peer[p].gone -> me.peer[p].gone = true }

active [RANKS] proctype run_rank() {
  byte budget = 1; /* of puts */
  do
  STEPS(A)
  STEPS(B)
  :: d_step { r != IDLE && !me.has_closed -> me.has_closed = true }
  :: d_step { me.has_closed && !me.has_freed && MAY_FREE(A) && MAY_FREE(B) -> me.has_freed = true }
  :: d_step { r != RELAY && me.has_partner && IS_SETTLED(FAR) && IS_DELIVERED(FAR) -> me.has_partner = false }
  :: d_step { me.has_freed && !me.has_left && IS_DELIVERED(A) && IS_DELIVERED(B) && !IS_NEEDED -> me.has_left = true }
  :: timeout && (r == IDLE || me.has_left || (IDLE != RANKS && me.has_freed)) -> break
  od
}
