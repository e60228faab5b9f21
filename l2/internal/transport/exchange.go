package transport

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

// Run sends commands to their shards on the caller's goroutine, whether those are in use or not, for work in the
// background. It returns the worst error. Each command may be read afterwards.
func (t *Transport) Run(commands ...Command) error {
	routes := t.routing.current.Load()
	if len(routes.shards) == 1 {
		return routes.shards[0].Run(commands...)
	}
	byShard := map[*Shard][]Command{}
	for _, c := range commands {
		sh := routes.ofCommand(c).shard
		byShard[sh] = append(byShard[sh], c)
	}
	var sending sync.WaitGroup
	for sh, commands := range byShard {
		sending.Go(func() { _ = sh.Run(commands...) })
	}
	sending.Wait()
	return worstError(commands)
}

// RunOne is Run for one command, whose reply or error it returns.
func (t *Transport) RunOne(c Command) *redis.Cmd {
	_ = t.Run(c)
	return c.Cmd
}

// RunOnlyHere sends a command to this master, follows no redirection, and takes no error for a sign of ill health.
func (sh *Shard) RunOnlyHere(c Command) *redis.Cmd {
	here := func(commands []Command) {
		_ = sh.master.Persist(func() error { return send(sh.Life, sh.client, nil, commands) })
	}
	here([]Command{c})
	if resend([]Command{c}, inFullIfUnknown, here); c.Err() != nil {
		sh.t.routing.stale.Ring()
	}
	return c.Cmd
}

// Run is [Transport.Run] for commands that all go to this shard.
func (sh *Shard) Run(commands ...Command) error {
	if len(commands) == 0 {
		return nil
	}
	return sh.exchange(commands, &sh.writes)
}

// exchange sends commands in one round trip, or more if Redis asks for that, and records how it went.
func (sh *Shard) exchange(commands []Command, from *lane) error {
	t, client, timeout, large := sh.t, sh.client, sh.t.IOTimeout, from == &sh.bulk
	if large {
		client, timeout = sh.bulkClient, t.maxQueueWait()
	}
	ctx, cancel := context.WithTimeout(t.Life, timeout)
	defer cancel()
	down, began, start := sh.downSignal(), sh.watchdog.now(), sh.age()

	direct := func(commands []Command) {
		var test redis.Cmder // a Cluster's replica turns reads away by itself, and any replica refuses writes
		if !sh.master.Redirects && (from == &sh.reads || slices.ContainsFunc(commands, isPlainRead)) {
			test = sh.masterTest()
		}
		_ = sh.master.Persist(func() error { return send(ctx, client, test, commands) })
	}
	direct(commands)
	err, took := worstError(commands), sh.age()-start
	if err == nil || IsReply(err) {
		sh.watchdog.answered(began)
		sh.measure(took, len(commands) == 1 && !large)
	}
	if err != nil {
		resend(commands, inFullIfUnknown, direct)
		if t.Clustered() {
			redirect := func(commands []Command) { _ = send(ctx, t.conn, nil, commands) }
			resend(commands, t.againIfRedirected, func(commands []Command) {
				redirect(commands)
				resend(commands, inFullIfUnknown, redirect)
			})
		}
		err, took = worstError(commands), sh.age()-start
	}
	t.health.latency.Observe(took)
	sh.observe(err, down)
	return err
}

func isPlainRead(c Command) bool { return c.script == nil && c.Args()[0] != "del" }

// masterTest is a write that changes nothing. A connection can outlast its server's demotion to a replica,
// and would go on serving reads. A replica refuses this write, and go-redis then closes the connection.
// It is no DEL, which Redis's statistics would count among the invalidations.
func (sh *Shard) masterTest() redis.Cmder {
	return redis.NewIntCmd(context.Background(), "pexpire", sh.Key(watchKey), 1)
}

// send makes one round trip, with test ahead of the commands unless it is nil. It gives each command its reply or error, and returns the worst.
func send(ctx context.Context, client redisconn.Sender, test redis.Cmder, commands []Command) (err error) {
	for _, c := range commands {
		if c.Err() != nil || c.Val() != nil {
			c.SetVal(nil)
			c.SetErr(nil)
		}
	}
	if test == nil && len(commands) == 1 {
		err = client.Process(ctx, commands[0].Cmd)
	} else {
		pipe := client.Pipeline()
		if test != nil {
			test.SetErr(nil)
			_ = pipe.Process(ctx, test)
		}
		for _, c := range commands {
			_ = pipe.Process(ctx, c.Cmd)
		}
		_, err = pipe.Exec(ctx)
	}
	if err == nil {
		return nil
	}
	demoted := test != nil && redis.IsReadOnlyError(test.Err())
	for _, c := range commands {
		// A hook or a failed dial can end a pipeline without marking its commands.
		if demoted || c.Err() == nil && c.Val() == nil {
			c.SetErr(err)
		}
	}
	return worstError(commands)
}

// resend sends the commands for which again has other arguments, and gives them the result.
func resend(commands []Command, again func(Command) (args []any), send func([]Command)) {
	var originals, substitutes []Command
	for _, c := range commands {
		if args := again(c); args != nil {
			originals, substitutes = append(originals, c), append(substitutes, Command{Plain(args...).Cmd, c.script})
		}
	}
	if len(substitutes) > 0 {
		send(substitutes)
	}
	for i, c := range originals {
		c.SetVal(substitutes[i].Val())
		c.SetErr(substitutes[i].Err())
	}
}

func inFullIfUnknown(c Command) []any {
	if c.script == nil || c.Err() == nil || !redis.HasErrorPrefix(c.Err(), "NOSCRIPT") {
		return nil
	}
	return append([]any{"eval", c.script.Source}, c.Args()[2:]...)
}

func (t *Transport) againIfRedirected(c Command) []any {
	if !t.mayFollow(c.Err()) {
		return nil
	}
	return c.Args()
}

// worstError returns the first error that is no refusal, or else the first refusal.
func worstError(commands []Command) (worst error) {
	for _, c := range commands {
		switch err := c.Err(); {
		case err == nil || errors.Is(err, redis.Nil) || IsWrongType(err):
		case !IsRefusal(err):
			return err
		case worst == nil:
			worst = err
		}
	}
	return worst
}

// connectionError returns why one of the commands got no reply, if one did not.
func connectionError(commands []Command) error {
	for _, c := range commands {
		if err := c.Err(); os.IsTimeout(err) {
			return fmt.Errorf("%w: %w", ErrTimeout, err)
		} else if err != nil && !IsReply(err) {
			return err
		}
	}
	return nil
}

// measure updates the estimate of a round trip. Only a lone command may raise it, since a pipeline is slow for its own size.
func (sh *Shard) measure(took time.Duration, lone bool) {
	switch known := time.Duration(sh.roundTrip.Load()); {
	case known == 0 || took < known:
		sh.roundTrip.Store(int64(took))
	case lone:
		sh.roundTrip.Store(int64(known + (took-known)/8))
	}
}

// width is how many pipelines a lane may have under way. The lanes for reads and writes each take at most two fifths of the pool.
func (sh *Shard) width() int {
	wanted := int(time.Duration(sh.roundTrip.Load()) / pipelineEvery)
	return max(minPipelines, min(wanted, maxPipelines, sh.master.PoolSize()*2/5))
}
