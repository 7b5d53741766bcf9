/* A multicast stream whose routes change, up to twice. The source feeds one of two readers, which relays to the other,
 * and each change swaps them. A put may land any number of times until it has finished, which covers failover's replay.
 * Tiles land whole here; proxied.pml has the words.
 *
 * Checked: both readers take the right data and finish, and no write lands on a later lap.
 *
 * Weakenings: NO_DRAIN (routes change while puts are unfinished), NO_ANSWER (the source goes on unanswered), and
 * NO_FLUSH (a relay does not first pass on what came by the old routes). */

#include "tiles.pml"

#define SOURCE 0
#define READERS 6 /* nodes 1 and 2, as a set */
#define NO_STOP 255

typedef Node {
  byte posted;
  byte stop = NO_STOP;
  byte relay = 1;    /* of the routes that it goes by */
  int unfinished[3]; /* by target */
  int landed[3]
}

Ring ring[3];
Reader reader[3];
Node node[3];
byte changes = 2, unanswered;

#define me node[n]
#define LEADS_ON (n == SOURCE || n == me.relay)
#define NEXT (n == SOURCE -> me.relay : 3 - n)
#define UNFINISHED (me.unfinished[1] | me.unfinished[2])
#define HAS(p) (n == SOURCE -> (p) < reader[1].read + 2 * LEAD && (p) < reader[2].read + 2 * LEAD : IS_WHOLE(ring[n], p))
#define IN_WINDOW(p) ((p) < 2 * LEAD || (UNFINISHED & BELOW((p) - 2 * LEAD + 1)) == 0)

#if defined(NO_DRAIN)
#define IS_DRAINED (!LEADS_ON || me.posted >= me.stop)
#elif defined(NO_FLUSH)
#define IS_DRAINED (UNFINISHED == 0)
#else
#define IS_DRAINED ((!LEADS_ON || me.posted >= me.stop) && UNFINISHED == 0)
#endif
#ifdef NO_ANSWER
#define IS_ANSWERED true
#else
#define IS_ANSWERED (unanswered == 0)
#endif

/* Each node's announcement is on its way until the node takes it. */
byte announced, untaken;

active [3] proctype proxy() {
  byte n = _pid % 3;
end:
  do
  :: d_step {
       LEADS_ON && me.posted < TILES && me.posted < me.stop && HAS(me.posted) && IN_WINDOW(me.posted) ->
       me.unfinished[NEXT] = me.unfinished[NEXT] | ONLY(me.posted);
       me.posted++
     }
  :: d_step {
       n == SOURCE && changes > 0 && me.stop == NO_STOP && unanswered == 0 ->
       changes--;
       me.stop = me.posted;
       announced = me.posted;
       untaken = READERS;
       unanswered = READERS
     }
  :: d_step { untaken & ONLY(n) -> untaken = untaken & ~ONLY(n); me.stop = announced }
  :: d_step {
       me.stop != NO_STOP && IS_DRAINED && (n != SOURCE || IS_ANSWERED) ->
       me.posted = me.stop;
       me.stop = NO_STOP;
       me.relay = 3 - me.relay;
       unanswered = unanswered & ~ONLY(n)
     }
  /* Changes may stop, so that they cannot hide a deadlock. */
  :: d_step { n == SOURCE && changes > 0 -> changes = 0 }
  od
}

#define CARRY(to) \
  :: d_step { me.unfinished[to] & ONLY(p) -> \
              me.landed[to] = me.landed[to] | ONLY(p); \
              land(ring[to], p, 0, LAP(p)); land(ring[to], p, 1, LAP(p)); look(ring[to], reader[to]) } \
  :: d_step { me.landed[to] & ONLY(p) -> \
              me.landed[to] = me.landed[to] & ~ONLY(p); me.unfinished[to] = me.unfinished[to] & ~ONLY(p) }

active [3 * TILES] proctype put() {
  byte n = _pid % 3;
  byte p = _pid / 3 % TILES;
end:
  do
  CARRY(1)
  CARRY(2)
  od
}

active [2] proctype receive() {
  byte n = _pid % 2 + 1;
  read_stream(ring[n], reader[n])
}
