package l2

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redisconn"
)

// run sends commands to their shards at once, in use or not, and returns the first error.
func (s *Store) run(commands ...command) error {
	routes := s.routes.Load()
	if len(routes.shards) == 1 {
		return s.runOn(routes.shards[0], commands...)
	}
	byShard := map[*shard][]command{}
	for _, c := range commands {
		sh := routes.of(c.key()).shard
		byShard[sh] = append(byShard[sh], c)
	}
	var sending sync.WaitGroup
	for sh, commands := range byShard {
		sending.Go(func() { _ = s.runOn(sh, commands...) })
	}
	sending.Wait()
	return worstError(commands)
}

// runOn is run for commands that all go to one shard.
func (s *Store) runOn(sh *shard, commands ...command) error {
	if len(commands) == 0 {
		return nil
	}
	return sh.exchange(commands, false)
}

// exchange sends commands in one round trip, or more if Redis asks for that, and records how it went.
func (sh *shard) exchange(commands []command, large bool) error {
	s, client, timeout := sh.store, sh.client, sh.store.ioTimeout
	if large {
		client, timeout = sh.bulkClient, s.maxQueueWait()
	}
	ctx, cancel := context.WithTimeout(s.life, timeout)
	defer cancel()
	down, began, start := sh.downSignal(), sh.watchdog.now(), sh.age()

	direct := func(commands []command) {
		guard := sh.guardFor(commands)
		_ = sh.master.Persist(func() error { return send(ctx, client, guard, commands) })
	}
	direct(commands)
	err, took := worstError(commands), sh.age()-start
	if err == nil || isReply(err) {
		sh.watchdog.answered(began)
		sh.measure(took, len(commands) == 1 && !large)
	}
	if err != nil {
		resend(commands, inFullIfUnknown, direct)
		if s.clustered() {
			redirect := func(commands []command) { _ = send(ctx, s.conn, nil, commands) }
			resend(commands, s.againIfRedirected, func(commands []command) {
				redirect(commands)
				resend(commands, inFullIfUnknown, redirect)
			})
		}
		err, took = worstError(commands), sh.age()-start
	}
	s.latency.Observe(took)
	sh.observe(err, down)
	return err
}

// guardFor returns the guard to send ahead of commands, if they need one.
func (sh *shard) guardFor(commands []command) redis.Cmder {
	if sh.master.Redirects || !slices.ContainsFunc(commands, command.mayOnlyRead) {
		return nil
	}
	return sh.guard()
}

// guard is a write that changes nothing. A connection can outlast its server's demotion, and
// would go on serving reads. It refuses this, and go-redis then closes the connection.
// It is no DEL, which Redis's statistics would count among the invalidations.
func (sh *shard) guard() redis.Cmder {
	return redis.NewIntCmd(context.Background(), "pexpire", sh.keyOn("watch"), 1)
}

// send gives each command its result. It returns an error if the connection is to blame for them.
func send(ctx context.Context, client redisconn.Sender, guard redis.Cmder, commands []command) (err error) {
	for _, c := range commands {
		if c.Err() != nil || c.Val() != nil {
			c.reset()
		}
	}
	if guard == nil && len(commands) == 1 {
		err = client.Process(ctx, commands[0].Cmd)
	} else {
		pipe := client.Pipeline()
		if guard != nil {
			guard.SetErr(nil)
			_ = pipe.Process(ctx, guard)
		}
		for _, c := range commands {
			_ = pipe.Process(ctx, c.Cmd)
		}
		_, err = pipe.Exec(ctx)
	}
	if err == nil {
		return nil
	}
	demoted := guard != nil && redis.IsReadOnlyError(guard.Err())
	for _, c := range commands {
		// A hook or a failed dial can end a pipeline without marking its commands.
		if demoted || c.Err() == nil && c.Val() == nil {
			c.SetErr(err)
		}
	}
	return worstError(commands)
}

// resend sends the commands for which again has a substitute, and gives them its result.
func resend(commands []command, again func(command) (command, bool), send func([]command)) {
	var originals, substitutes []command
	for _, c := range commands {
		if c.Err() == nil {
			continue
		}
		if substitute, ok := again(c); ok {
			originals, substitutes = append(originals, c), append(substitutes, substitute)
		}
	}
	if len(substitutes) == 0 {
		return
	}
	send(substitutes)
	for i, c := range originals {
		c.SetVal(substitutes[i].Val())
		c.SetErr(substitutes[i].Err())
	}
}

func inFullIfUnknown(c command) (command, bool) {
	if c.script == nil || !redis.HasErrorPrefix(c.Err(), "NOSCRIPT") {
		return command{}, false
	}
	return c.inFull(), true
}

func (s *Store) againIfRedirected(c command) (command, bool) {
	if !s.mayFollow(c.Err()) {
		return command{}, false
	}
	return command{plain(c.Args()...).Cmd, c.script}, true
}

// worstError returns the first error that is no refusal, or else the first refusal.
func worstError(commands []command) (worst error) {
	for _, c := range commands {
		switch err := c.Err(); {
		case err == nil || errors.Is(err, redis.Nil) || wrongType(err):
		case !isRefusal(err):
			return err
		case worst == nil:
			worst = err
		}
	}
	return worst
}

// connectionError returns why one of the commands got no reply, if one did not.
func connectionError(commands []command) error {
	for _, c := range commands {
		if err := c.Err(); os.IsTimeout(err) {
			return fmt.Errorf("%w: %w", errTimeout, err)
		} else if err != nil && !isReply(err) {
			return err
		}
	}
	return nil
}

func wrongType(err error) bool { return redis.HasErrorPrefix(err, "WRONGTYPE") }

// measure estimates the distance to the master. Only a lone command can show that it has grown.
func (sh *shard) measure(took time.Duration, lone bool) {
	switch known := time.Duration(sh.roundTrip.Load()); {
	case known == 0 || took < known:
		sh.roundTrip.Store(int64(took))
	case lone:
		sh.roundTrip.Store(int64(known + (took-known)/8))
	}
}

// width is how many pipelines a lane may have under way. Two lanes share the pool with others.
func (sh *shard) width() int {
	wanted := int(time.Duration(sh.roundTrip.Load()) / pipelineEvery)
	return max(minPipelines, min(wanted, maxPipelines, sh.master.PoolSize()*2/5))
}
