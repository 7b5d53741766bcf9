/* One place of a ring and its annex, through a proxy. In each lap the writer may spill, and the proxy may send the annex
 * though it is not in use, as it does with one that lies between two others. The reader may skip the annex. That a lap's
 * writes have all landed before the next lap's begin is what proxied.pml checks.
 *
 * Checked: the reader takes the annex only when both words are of this lap's spill, and finishes.
 *
 * Weakenings: RING_LAP (an annex shows the ring's lap, like a tile), NO_ANNEX_SCAN (the proxy posts it when its owner is
 * whole), TRUST_OWNER (so does the reader take it). */

#define LAPS 5
#ifndef HARM
#define HARM wrong_data
#endif

typedef Word { byte lap; bit parity } /* the lap stands for its data */
typedef Place { byte lap; bool spills; bit parity; Word annex[2] }

Place out, in;
byte posted, read;
bool storing[3], flying[3]; /* the annex's words, and the owner */
bool spills, wrong_data;
bit parity;

#define ANY(set) (set[0] || set[1] || set[2])
#define SHOWS(place) (place.annex[0].parity == place.parity && place.annex[1].parity == place.parity)

active proctype write() {
  byte lap;
  do
  :: atomic {
       lap < LAPS && read == lap && !ANY(storing) && !ANY(flying) ->
       lap++;
       if :: spills = true :: spills = false fi;
#ifdef RING_LAP
       parity = lap % 2;
#else
       parity = parity ^ spills;
#endif
       storing[0] = spills; storing[1] = spills; storing[2] = true
     }
#define STORE(w) :: d_step { storing[w] -> storing[w] = false; out.annex[w].lap = lap; out.annex[w].parity = parity }
  STORE(0)
  STORE(1)
  :: d_step { storing[2] -> storing[2] = false; out.lap = lap; out.spills = spills; out.parity = parity }
  :: read == LAPS -> break
  od
}

#ifdef NO_ANNEX_SCAN
#define IS_READY true
#else
#define IS_READY (!out.spills || SHOWS(out))
#endif

active proctype post() {
  do
  :: atomic {
       out.lap > posted && IS_READY ->
       posted++;
       if :: flying[0] = true :: flying[0] = out.spills fi;
       flying[1] = flying[0]; flying[2] = true
     }
#define LAND(w) \
  :: d_step { flying[w] -> flying[w] = false; in.annex[w].lap = out.annex[w].lap; in.annex[w].parity = out.annex[w].parity }
  LAND(0)
  LAND(1)
  :: d_step { flying[2] -> flying[2] = false; in.lap = out.lap; in.spills = out.spills; in.parity = out.parity }
  :: read == LAPS -> break
  od
}

#ifdef TRUST_OWNER
#define HAS_ANNEX true
#else
#define HAS_ANNEX SHOWS(in)
#endif

active proctype receive() {
  bool takes_annex;
  do
  :: atomic {
       read < LAPS && in.lap > read ->
       if :: takes_annex = in.spills :: takes_annex = false fi
     };
     d_step {
       !takes_annex || HAS_ANNEX ->
       read++;
       wrong_data = takes_annex && (in.annex[0].lap != read || in.annex[1].lap != read);
       assert(!HARM)
     }
  :: read == LAPS -> break
  od
}
