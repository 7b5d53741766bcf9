/* The staged all-reduce of host ranks in shared memory. Each rank makes three calls, of lengths and algorithms that are
 * chosen at will. A place of a stage holds the number of the chunk that was last written there.
 *
 * Checked: a rank reads only the chunk that it expects, and all ranks finish.
 *
 * Left out: slices, which lets a write spoil more than it can, and the header, which only holds a rank back.
 *
 * Weakenings: CHUNKS below 3 LAG + 2, and NO_REDUCED (gather without waiting for the second counter). */

#define RANKS 3
#define CALLS 3
#define LAG 1
#ifndef CHUNKS
#define CHUNKS (3 * LAG + 2)
#endif

typedef Stage { byte copied, reduced, input[CHUNKS], result[CHUNKS] }
Stage stages[RANKS];
byte lengths[CALLS];
bool is_one_shot[CALLS], wrong_data;

#define LEFT stages[(r + 1) % RANKS]
#define RIGHT stages[(r + 2) % RANKS]
#define OWN stages[r]
/* Numbers start at 1, and `behind` steps back. */
#define NUMBER(behind) (first + step - (behind) + 1)
#define IS_DUE(behind) (step >= (behind) && step - (behind) < lengths[call])
#define HOLD(part, n) (LEFT.part[n % CHUNKS] == n && RIGHT.part[n % CHUNKS] == n)

proctype rank(byte r) {
  byte call, first, step;
  do
  :: call == CALLS -> break
  :: call < CALLS && step == lengths[call] + 2 * LAG -> d_step { first = first + lengths[call]; step = 0; call++ }
  :: else ->
     d_step {
       if
       :: IS_DUE(0) -> OWN.input[NUMBER(0) % CHUNKS] = NUMBER(0); OWN.result[NUMBER(0) % CHUNKS] = 0; OWN.copied = NUMBER(0)
       :: else
       fi
     }
     if
     :: IS_DUE(LAG) ->
        d_step {
          LEFT.copied >= NUMBER(LAG) && RIGHT.copied >= NUMBER(LAG);
          wrong_data = !HOLD(input, NUMBER(LAG));
          assert(!wrong_data);
          OWN.result[NUMBER(LAG) % CHUNKS] = NUMBER(LAG);
          OWN.reduced = (is_one_shot[call] -> OWN.reduced : NUMBER(LAG))
        }
     :: else
     fi;
     if
     :: IS_DUE(2 * LAG) && !is_one_shot[call] ->
        d_step {
#ifndef NO_REDUCED
          LEFT.reduced >= NUMBER(2 * LAG) && RIGHT.reduced >= NUMBER(2 * LAG);
#endif
          wrong_data = !HOLD(result, NUMBER(2 * LAG));
          assert(!wrong_data)
        }
     :: else
     fi;
     step++
  od
}

init {
  byte i;
  atomic {
    for (i : 0 .. CALLS - 1) {
      if
      :: lengths[i] = 1; is_one_shot[i] = true
      :: lengths[i] = 1
      :: lengths[i] = 6; is_one_shot[i] = true
      :: lengths[i] = 6
      fi
    }
    for (i : 0 .. RANKS - 1) { run rank(i) }
  }
}
