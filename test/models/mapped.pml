/* Tile streams between two ranks that write each other's inbound rings. In a collective both send, and a rank writes
 * position q once it has read q - LEAD. With MESSAGE only rank 0 sends, up to half a ring beyond its credit. Warps take
 * turns at the positions, and keep no pace with each other. Their stores land in any order.
 *
 * Checked: a reader takes the right data, no store lands on a later lap, and both ranks finish. Also, a writer stays
 * within twice the lead of its reader, which is all that proxied.pml assumes of either kind of stream.
 *
 * Left out: further peers, which only hold a writer back, and loads that pass other accesses.
 *
 * Weakenings: NO_LIMIT (ignore the lead or the credit), ONE_WARP_FENCES (a fence in every quarter, but not by every
 * warp), and those of tiles.pml. */

#include "tiles.pml"

#ifndef WARPS
#define WARPS 1 /* at most LEAD */
#endif
#ifdef MESSAGE
#define WRITERS 1
#else
#define WRITERS 2
#endif

/* By writer. */
Ring inbound[WRITERS];
Reader reader[WRITERS];
typedef Stores { int word[2] } /* the positions at which that word has yet to land */
Stores flying[WRITERS];
byte credit;

#if defined(NO_LIMIT)
#define MAY_WRITE(q) true
#elif defined(MESSAGE)
#define MAY_WRITE(q) ((q) < credit + RING / 2)
#else
#define MAY_WRITE(q) ((q) < reader[1 - r].read + LEAD)
#endif

/* A warp fences before its first store in a quarter. That waits for its own stores alone. */
#ifdef ONE_WARP_FENCES
#define FENCES(q) ((q) % LEAD == 0)
#else
#define FENCES(q) ((q) % LEAD < WARPS)
#endif

active [WRITERS * WARPS] proctype warp() {
  byte r = _pid % WRITERS;
  byte q = _pid / WRITERS;
  int mine;
  do
  :: d_step {
       q < TILES && MAY_WRITE(q) && (!FENCES(q) || ((flying[r].word[0] | flying[r].word[1]) & mine) == 0) ->
       too_far_ahead = too_far_ahead || q >= reader[r].read + 2 * LEAD;
       CHECK;
       flying[r].word[0] = flying[r].word[0] | ONLY(q);
       flying[r].word[1] = flying[r].word[1] | ONLY(q);
       mine = mine | ONLY(q);
       q = q + WARPS
     }
  :: q >= TILES -> break
  od
}

#define LAND(w) \
  :: d_step { flying[r].word[w] & ONLY(p) -> \
              flying[r].word[w] = flying[r].word[w] & ~ONLY(p); land(inbound[r], p, w, LAP(p)); \
              look(inbound[r], reader[r]) }

active [WRITERS * TILES] proctype store() {
  byte r = _pid % WRITERS;
  byte p = _pid / WRITERS % TILES;
end:
  do
  LAND(0)
  LAND(1)
  od
}

active [WRITERS] proctype receive() {
  byte r = _pid % WRITERS;
  read_stream(inbound[r], reader[r])
}

#ifdef MESSAGE
active proctype signal_credit() {
end:
  do
  :: d_step { credit < reader[0].read -> credit = reader[0].read }
  od
}
#endif
