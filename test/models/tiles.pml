/* What mapped.pml and proxied.pml share: a ring of tiles, and its reader.
 *
 * A word holds the number of the lap that wrote it, which stands for its data. The protocol sees only the parity.
 *
 * Weakenings: QUARTERS=2 (a ring of twice the lead), TRUST_ONE_WORD (check one word of a tile, and take them all),
 * AHEAD=n (the reader's warps look at more than half a ring). READ_ALL is a reader that skips no word. */

#ifndef LEAD
#define LEAD 1
#endif
#ifndef QUARTERS
#define QUARTERS 4
#endif
/* How many positions the reader's warps may look at, from the first that is still unread. A word that was skipped
 * at p is known to have landed only once p + RING / 2 has been read. Until then its place may hold the lap before,
 * which looks like the lap after. */
#ifndef AHEAD
#define AHEAD (2 * LEAD)
#endif
#define RING (QUARTERS * LEAD)
#define TILES (12 * LEAD) /* three laps: a word of the first looks right again in the third */

#define LAP(p) ((p) / RING + 1)
#define WORD(ring, p, w) ring.word[2 * ((p) % RING) + (w)]
#define SHOWS(ring, p, w) (WORD(ring, p, w) % 2 == LAP(p) % 2)
#define IS_BEGUN(ring, p) (SHOWS(ring, p, 0) || SHOWS(ring, p, 1))
#define IS_WHOLE(ring, p) (SHOWS(ring, p, 0) && SHOWS(ring, p, 1))

/* A set of positions is an int. */
#define ONLY(p) (1 << (p))
#define BELOW(p) (ONLY(p) - 1)

typedef Ring { byte word[2 * RING] }

typedef Reader {
  byte read;     /* how many positions, with no gap */
  bool needs_all /* of the next tile's words */
}

/* A weakened form often does several kinds of harm. With HARM, the search looks past all but that one. */
bool wrong_data, late_write, missed_lap, source_changed, too_far_ahead;
#ifdef HARM
#define CHECK assert(!HARM)
#else
#define CHECK assert(!wrong_data); assert(!late_write); assert(!missed_lap); assert(!source_changed); \
              assert(!too_far_ahead)
#endif

hidden byte i;

inline land(ring, p, w, lap) {
  late_write = late_write || lap < WORD(ring, p, w);
  WORD(ring, p, w) = lap
}

/* Some warp may take any word in reach that shows its lap. Checking them all spares the model a state for each warp. */
#define DECEIVES(ring, p, w) (SHOWS(ring, p, w) && WORD(ring, p, w) != LAP(p))
inline look(ring, reader) {
  for (i : reader.read .. reader.read + AHEAD - 1) {
    wrong_data = wrong_data || (i < TILES && (DECEIVES(ring, i, 0) || DECEIVES(ring, i, 1)))
  }
  CHECK
}

#ifdef READ_ALL
#define MAY_SKIP(reader) false
#else
#define MAY_SKIP(reader) (!reader.needs_all)
#endif

/* Going on after one word is the worst case for the data, and waiting for all is the worst case for progress. */
inline read_stream(ring, reader) {
  do
  :: d_step {
       reader.read < TILES && (IS_WHOLE(ring, reader.read) || (MAY_SKIP(reader) && IS_BEGUN(ring, reader.read))) ->
#ifdef TRUST_ONE_WORD
       wrong_data = wrong_data || WORD(ring, reader.read, 0) != WORD(ring, reader.read, 1);
#endif
       reader.read++;
       reader.needs_all = false;
       look(ring, reader)
     }
  :: d_step {
       reader.read < TILES && MAY_SKIP(reader) && IS_BEGUN(ring, reader.read) && !IS_WHOLE(ring, reader.read) ->
       reader.needs_all = true
     }
  :: reader.read == TILES -> break
  od
}
