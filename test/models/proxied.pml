/* One tile stream through a proxy, on two paths that take turns at pieces. RELAYED says how many of the two routes
 * go through a relay, and DEATHS how many connections die. The writer stays within twice the lead of the reader: a
 * message by its credit, and a collective by its own reading, as mapped.pml checks.
 *
 * Checked: the reader takes the right data and finishes, no scan misses a lap, no write lands on a later lap, and a
 * put's source stays unchanged until the put has finished.
 *
 * A put is one tile. ANY_ORDER lifts the order of a path, and so covers longer runs too, provided that a run obeys the
 * window at its last tile. Weakened forms keep the order, so that they fail for their own reason.
 *
 * Left out: streams that share a queue, a change of routes (see reroute.pml), and how a death is found (failover.pml).
 *
 * Weakenings: NO_WINDOW, NO_RELAY_WINDOW, WINDOW=3 (one more quarter unfinished), LIMIT=n (the writer goes further),
 * ANSWER_FIRST (answer before shutting), RELAY_TORN (post a tile that is not whole), PIECE=n (routes that do not
 * repeat every half ring, with RELAYED=1), and those of tiles.pml. */

#include "tiles.pml"

#ifndef RELAYED
#define RELAYED 0
#endif
#ifndef DEATHS
#define DEATHS 0
#endif
#ifndef PIECE
#define PIECE LEAD
#endif
#ifndef WINDOW
#define WINDOW 2
#endif
#ifndef LIMIT
#define LIMIT (2 * LEAD)
#endif

/* Nodes. All but the last are senders. */
#define SOURCE 0
#define RELAY 1
#if RELAYED
#define SINK 2
#else
#define SINK 1
#endif

#define ROUTE(p) ((p) / PIECE % 2)
#define POSITIONS(route) (BELOW(TILES) / (ONLY(PIECE) + 1) << PIECE * (route)) /* 0101..., or 0011... */
#define CARRIES(n, p) ((n) == SOURCE || ROUTE(p) < RELAYED)
#define NEXT(n, p) ((n) == SOURCE && ROUTE(p) < RELAYED -> RELAY : SINK)

typedef Sender {
  byte scanned;
  int unfinished;
  int flying[2];    /* by word: has yet to land */
  int lingering[2]; /* by word: left the NIC on a connection that has died, and may still land */
  bool down[2]      /* by route */
}

Ring ring[SINK + 1];
Sender sender[SINK];
Reader reader;
byte deaths = DEATHS;

#define me sender[n]
#define EITHER(set) (set[0] | set[1])
#define REMOVE(set, positions) set = set & ~(positions)
#define ADD(set, positions) set = set | (positions)

/* Every change to a ring comes through here. */
inline write(node, at, w, lap) {
  if
  :: node != SINK && lap > WORD(ring[node], at, w) ->
     for (i : 0 .. lap - 2) { /* the earlier laps at this place */
       missed_lap = missed_lap || i * RING + at % RING >= sender[node].scanned;
       source_changed = source_changed || (sender[node].unfinished & ONLY(i * RING + at % RING))
     }
  :: else
  fi;
  land(ring[node], at, w, lap);
  look(ring[SINK], reader)
}

/* Tile by tile, since a scan cannot see one that is stored out of turn. */
#define STORE(w) \
  :: d_step { q < TILES && q < reader.read + LIMIT && !SHOWS(ring[SOURCE], q, w) -> \
              write(SOURCE, q, w, LAP(q)); q = q + IS_WHOLE(ring[SOURCE], q) }

active proctype send() {
  byte q;
  do
  STORE(0)
  STORE(1)
  :: q == TILES -> break
  od
}

#if defined(NO_WINDOW)
#define HAS_WINDOW false
#elif defined(NO_RELAY_WINDOW)
#define HAS_WINDOW (n == SOURCE)
#else
#define HAS_WINDOW true
#endif
#define IN_WINDOW(p) \
  (!HAS_WINDOW || (p) / LEAD < WINDOW || (me.unfinished & BELOW(((p) / LEAD - WINDOW + 1) * LEAD)) == 0)
#ifdef RELAY_TORN
#define IS_READY(p) (IS_WHOLE(ring[n], p) || (n == RELAY && IS_BEGUN(ring[n], p)))
#else
#define IS_READY(p) IS_WHOLE(ring[n], p)
#endif

active [SINK] proctype scan() {
  byte n = _pid % SINK;
  do
  :: d_step {
       me.scanned < TILES && IS_READY(me.scanned) && IN_WINDOW(me.scanned) ->
       ADD(me.unfinished, ONLY(me.scanned));
       ADD(me.flying[0], ONLY(me.scanned));
       ADD(me.flying[1], ONLY(me.scanned));
       me.scanned++;
       do
       :: !CARRIES(n, me.scanned) -> me.scanned++
       :: else -> break
       od;
       skip
     }
  :: me.scanned >= TILES -> break
  od
}

#ifdef ANY_ORDER
#define IS_FIRST(set) true
#else
#define IS_FIRST(set) (((set) & POSITIONS(ROUTE(p)) & BELOW(p)) == 0)
#endif

/* The NIC reads its source as late as it can. A lingering word was read early instead, and so keeps its lap. */
#define LAND(w) \
  :: d_step { (me.flying[w] & ONLY(p)) && !me.down[ROUTE(p)] && IS_FIRST(EITHER(me.flying)) -> \
              REMOVE(me.flying[w], ONLY(p)); write(to, p, w, WORD(ring[n], p, w)) } \
  :: d_step { (me.lingering[w] & ONLY(p)) && IS_FIRST(EITHER(me.lingering)) -> \
              REMOVE(me.lingering[w], ONLY(p)); write(to, p, w, LAP(p)) }

active [SINK * TILES] proctype put() {
  byte n = _pid % SINK;
  byte p = _pid / SINK % TILES;
  byte to = NEXT(n, p);
end:
  do
  LAND(0)
  LAND(1)
  :: d_step { /* the acknowledgement */
       (me.unfinished & ~EITHER(me.flying) & ONLY(p)) && !me.down[ROUTE(p)] && IS_FIRST(me.unfinished) ->
       REMOVE(me.unfinished, ONLY(p))
     }
  od
}

#define IS_SHUT ((EITHER(me.lingering) & POSITIONS(s)) == 0)
#ifdef ANSWER_FIRST
#define MAY_ANSWER true
#else
#define MAY_ANSWER IS_SHUT
#endif

active [2 * SINK] proctype fail_over() {
  byte n = _pid % SINK;
  byte s = _pid / SINK % 2;
end:
  do
  /* The connection dies. All that is unfinished will be sent again, whether it has landed or not. */
  :: d_step {
       deaths > 0 && !me.down[s] && (me.unfinished & POSITIONS(s)) ->
       deaths--;
       me.down[s] = true;
       for (i : 0 .. 1) {
         ADD(me.lingering[i], me.flying[i] & POSITIONS(s));
         ADD(me.flying[i], me.unfinished & POSITIONS(s))
       }
       skip
     }
  /* The receiver shuts its end. */
  :: d_step { !IS_SHUT -> REMOVE(me.lingering[0], POSITIONS(s)); REMOVE(me.lingering[1], POSITIONS(s)) }
  /* Its answer starts the replay, on another connection. */
  :: d_step { me.down[s] && MAY_ANSWER -> me.down[s] = false }
  /* Faults may stop, so that they cannot hide a deadlock. */
  :: d_step { deaths > 0 -> deaths = 0 }
  od
}

active proctype receive() { read_stream(ring[SINK], reader) }
