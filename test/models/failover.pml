/* lib/network/failover.cpp between two ranks, on one path. Its active connection is its own link's, a sibling link's,
 * or the tunnel. Either end of a link may find it broken at any time, and the own link may come back once. Gossip and
 * the tunnel are late, but never fail. The kernels trade puts with signals; proxied.pml has the replay of tiles.
 *
 * Checked: a kernel reads the right data, a signal cell never goes back, and both ranks finish.
 *
 * A lost acknowledgement is a break with writes still landing. Left out: other flows, relays, closing, the tunnel's own
 * workings, and weak memory. Data and signal land in one step.
 *
 * Weakenings: ANSWER_FIRST (answer a query before shutting the queue pair), REPLAY_UNACKNOWLEDGED (ignore the answer),
 * HASTY_RETURN (leave a live connection at once). */

#ifndef ROUNDS
#define ROUNDS 3
#endif
#ifndef DEATHS
#define DEATHS 2
#endif
/* With 1, rank 1 sends through the tunnel alone: the two directions share only the links' phases. */
#ifndef SENDERS
#define SENDERS 1
#endif

#define OWN 0
#define SIBLING 1
#define TUNNEL 2

/* A phase is an epoch and how far it has come, in one number that only grows. */
#define OFFERED 0
#define CONNECTED 1
#define VERIFIED 2
#define PHASE(epoch, step) (3 * (epoch) + (step))
#define EPOCH(phase) ((phase) / 3)
#define STEP(phase) ((phase) % 3)

#define NONE 255

typedef LinkState { byte phase[2] = VERIFIED }

typedef Rank {
  byte queued;  /* the kernel's last command */
  byte send[2]; /* a buffer holds the number of the round that filled it */
  byte receive[2];
  byte cell;
  bool finished;

  byte phase[2] = VERIFIED;
  bool doomed[2]; /* only with ANSWER_FIRST: a queue pair that has yet to be destroyed */
  LinkState published;
  LinkState coming; /* the peer's, on its way: what is heard may be old, and may skip versions */
  LinkState heard;

  byte connection; /* the active one */
  byte epoch; /* the active connection's */
  bool died;  /* this end has given it up */
  bool lost;  /* a put on it will never be acknowledged */
  byte sent;
  byte answer = NONE; /* how many puts have landed, on its way from the peer */
  byte delivered /* what the peer was known to have when the path took its connection */
}

Rank rank[2];
chan wire[6] = [ROUNDS] of { byte };
byte deaths = DEATHS;
bool may_reconnect = true;
hidden byte k;

#define r _pid
#define me rank[r]
#define peer rank[1 - r]
#define OUT(c) wire[3 * r + (c)]
#define IN(c) wire[3 * (1 - r) + (c)]

#define USABLE(p) (r < SENDERS && STEP(me.phase[p]) == VERIFIED && me.heard.phase[p] == me.phase[p])
#define BEST (USABLE(OWN) -> OWN : (USABLE(SIBLING) -> SIBLING : TUNNEL))
#define PAUSED (me.died || BEST != me.connection)
#define PEER_HAS_SHUT (EPOCH(peer.phase[me.connection]) > me.epoch)
#ifdef HASTY_RETURN
#define QUIET true
#else
#define QUIET (len(OUT(me.connection)) == 0 && !me.lost)
#endif
#define DIFFER(a, b) (a.phase[OWN] != b.phase[OWN] || a.phase[SIBLING] != b.phase[SIBLING])
#define COPY(to, from) to.phase[OWN] = from.phase[OWN]; to.phase[SIBLING] = from.phase[SIBLING]

inline destroy(p) {
  do
  :: IN(p) ? _ -> peer.lost = peer.lost || peer.connection == p
  :: empty(IN(p)) -> break
  od
}

inline go_down(p) {
#ifdef ANSWER_FIRST
  me.doomed[p] = true;
#else
  destroy(p);
#endif
  me.phase[p] = PHASE(EPOCH(me.phase[p]) + 1, OFFERED);
  me.died = me.died || me.connection == p
}

inline land(c) {
  IN(c) ? k;
  me.receive[k % 2] = peer.send[k % 2]; /* the NIC reads its source as late as it can */
  assert(k >= me.cell);
  me.cell = k
}

inline move() {
  me.connection = BEST;
  me.epoch = (me.connection == TUNNEL -> 0 : EPOCH(me.phase[me.connection]));
  me.delivered = me.sent;
  me.answer = NONE;
  me.died = false;
  me.lost = false
}

#define LINK_STEPS(p) \
  :: d_step { deaths > 0 && STEP(me.phase[p]) != OFFERED -> deaths--; go_down(p) } \
  :: d_step { EPOCH(me.heard.phase[p]) > EPOCH(me.phase[p]) -> go_down(p) } \
  :: d_step { me.doomed[p] -> destroy(p); me.doomed[p] = false } \
  :: d_step { nempty(IN(p)) -> land(p) }

active [2] proctype run_rank() {
  d_step { move() };
  do
  /* The kernel reads round `queued`, and puts the next with a signal. */
  :: d_step {
       !me.finished && (me.cell == me.queued || me.cell == me.queued + 1) ->
       assert(me.receive[me.queued % 2] == me.queued);
       if
       :: me.queued == ROUNDS -> me.finished = true
       :: else -> me.queued++; me.send[me.queued % 2] = me.queued
       fi
     }

  /* The proxy posts. The queue holds only the last two commands. */
  :: d_step {
       !PAUSED && me.sent < me.queued && me.queued <= me.sent + 2 ->
       me.sent++;
       if
       :: me.connection == TUNNEL -> OUT(TUNNEL) ! me.sent
       :: else ->
          if
          :: EPOCH(peer.phase[me.connection]) == me.epoch || peer.doomed[me.connection] ->
             OUT(me.connection) ! me.sent
          :: else -> me.lost = true
          fi
       fi
     }
  :: d_step { nempty(IN(TUNNEL)) -> land(TUNNEL) }
  LINK_STEPS(OWN)
  LINK_STEPS(SIBLING)

  /* Gossip. */
  :: d_step { DIFFER(me.published, me) -> COPY(me.published, me) }
  :: d_step {
       !DIFFER(me.coming, me.heard) && DIFFER(me.coming, peer.published) ->
       COPY(me.coming, peer.published)
     }
  :: d_step { DIFFER(me.heard, me.coming) -> COPY(me.heard, me.coming) }

  /* The own link comes back. */
  :: d_step {
       may_reconnect && me.phase[OWN] == PHASE(1, OFFERED) && EPOCH(me.heard.phase[OWN]) == 1 && !me.doomed[OWN] ->
       me.phase[OWN]++
     }
  :: d_step {
       may_reconnect && me.phase[OWN] == PHASE(1, CONNECTED) && EPOCH(peer.phase[OWN]) == 1 &&
       STEP(peer.phase[OWN]) != OFFERED -> me.phase[OWN]++
     }

  /* The path leaves a dead connection once the peer has answered its query, and a live one for a better. */
  :: d_step { me.died && me.answer == NONE && PEER_HAS_SHUT -> me.answer = peer.cell }
  :: d_step {
       me.answer != NONE ->
#ifdef REPLAY_UNACKNOWLEDGED
       me.sent = me.delivered; /* when every acknowledgement was lost */
#else
       me.sent = me.answer;
#endif
       move()
     }
  :: d_step { !me.died && PAUSED && QUIET -> move() }

  /* Faults and repairs may stop, so that they cannot hide a deadlock. */
  :: d_step { deaths > 0 || may_reconnect -> deaths = 0; may_reconnect = false }
  :: timeout && me.finished -> break
  od
}
