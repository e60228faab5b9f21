package tiered_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/tiered"
)

func withVersionAndKeyTag(c *config) {
	c.Version = func(value string) int64 { return int64(value[1]) }
	c.Tags = func(key, _ string) []string { return []string{"tag-" + key} }
}

// cachedOld returns a cache without Redis that has the value "v1" for the keys "k" and "other". The database then has "v2" for "k".
func cachedOld(t *testing.T, changes ...func(*config)) (*cache, *database) {
	t.Helper()
	db := newDatabase("k", "v1", "other", "v1")
	c := alone(t, db.config(append(changes, withVersionAndKeyTag)...))
	expect(t, c, "k", "v1", tiered.TierSource)
	expect(t, c, "other", "v1", tiered.TierSource)
	db.put("k", "v2")
	return c, db
}

// writesOfK are all the ways to name the key "k" in a Write. Their values and versions are never committed.
var writesOfK = map[string]func(context.Context, *cache) error{
	"Delete":        func(ctx context.Context, c *cache) error { return c.Delete(ctx, "k") },
	"DeleteVersion": func(ctx context.Context, c *cache) error { return c.DeleteVersion(ctx, "k", 9) },
	"Set":           func(ctx context.Context, c *cache) error { return c.Set(ctx, "k", "v9") },
	"Invalidate":    func(ctx context.Context, c *cache) error { return c.Group().Invalidate(ctx, "tag-k") },
	"Clear":         func(ctx context.Context, c *cache) error { return c.Clear(ctx) },
	"Handle.Delete": func(ctx context.Context, c *cache) error { return c.Handle().Delete(ctx, "k") },
	"Handle.Clear":  func(ctx context.Context, c *cache) error { return c.Handle().Clear(ctx) },
	"Update": func(ctx context.Context, c *cache) error {
		_, err := c.Update(ctx, "k", func(context.Context) (string, error) { return "v9", nil })
		return err
	},
	"under NoStore": func(ctx context.Context, c *cache) error { return c.Set(tiered.NoStore(ctx), "k", "v9") },
}

func TestWriteInvalidatesOnlyWhenItEnds(t *testing.T) {
	for name, write := range writesOfK {
		for _, groups := range []string{"its own group", "another group"} {
			t.Run(name+" in "+groups, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					c, _ := cachedOld(t)
					g := c.Group()
					if groups == "another group" {
						g = newGroup(t, tiered.GroupConfig{})
					}
					must(t, g.Write(t.Context(), func(ctx context.Context) error {
						must(t, write(ctx, c))
						expect(t, c, "k", "v1", tiered.TierL1)
						return nil
					}))
					expect(t, c, "k", "v2", tiered.TierSource)
					expect(t, c, "k", "v2", tiered.TierL1) // no version stands in its way
					if name != "Clear" && name != "Handle.Clear" {
						expect(t, c, "other", "v1", tiered.TierL1)
					}
				})
			})
		}
	}
}

func TestWriteInvalidatesHoweverItsFunctionEnds(t *testing.T) {
	for name, end := range map[string]func(cancel func()) error{
		"error":  func(func()) error { return errDatabase },
		"cancel": func(cancel func()) error { cancel(); return errDatabase },
		"panic":  func(func()) error { panic(errDatabase) },
		"Goexit": func(func()) error { runtime.Goexit(); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c, _ := cachedOld(t)
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				var err error
				go func() {
					defer func() {
						if r := recover(); r != nil {
							err, _ = r.(error)
						}
					}()
					err = c.Group().Write(ctx, func(ctx context.Context) error {
						_ = c.Delete(ctx, "k")
						return end(cancel)
					})
				}()
				if synctest.Wait(); name != "Goexit" {
					equal(t, "the error", err, errDatabase)
				}
				expect(t, c, "k", "v2", tiered.TierSource)
				must(t, c.Group().Shutdown(t.Context()))
			})
		})
	}
}

func TestReadsInAWritePassTheCachesBy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, db := cachedOld(t)
		db.put("new", "v1")
		must(t, c.Group().Write(t.Context(), func(ctx context.Context) error {
			got, err := c.Get(ctx, "k")
			equal(t, "the transaction's row", got, "v2")
			_, _ = c.Get(ctx, "new")
			return err
		}))
		expect(t, c, "k", "v1", tiered.TierL1)
		expect(t, c, "new", "v1", tiered.TierSource)
	})
}

func TestSetUnderNoStoreLeavesNoVersion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := cachedOld(t)
		must(t, c.Set(tiered.NoStore(t.Context()), "k", "v9"))
		expect(t, c, "k", "v2", tiered.TierSource)
		expect(t, c, "k", "v2", tiered.TierL1)
	})
}

func TestContextOfAWriteThatHasEndedIsAnOrdinaryOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := cachedOld(t)
		var kept, keptNoStore context.Context
		must(t, c.Group().Write(t.Context(), func(ctx context.Context) error {
			kept, keptNoStore = ctx, tiered.NoStore(ctx)
			return nil
		}))
		must(t, c.Set(kept, "k", "v3"))
		r, _ := c.Lookup(kept, "k")
		equal(t, "the answer", fmt.Sprint(r.Value, r.Tier), fmt.Sprint("v3", tiered.TierL1))
		got, _ := c.Get(keptNoStore, "k")
		equal(t, "the answer under NoStore", got, "v2")
	})
}

func TestWriteWithinAWriteJoinsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := cachedOld(t)
		g := c.Group()
		must(t, g.Write(t.Context(), func(ctx context.Context) error {
			var inner context.Context
			wantErr(t, g.Write(ctx, func(ctx context.Context) error {
				inner = ctx
				must(t, c.Delete(ctx, "k"))
				return errDatabase
			}), errDatabase)
			must(t, c.Delete(inner, "other"))
			expect(t, c, "k", "v1", tiered.TierL1)
			expect(t, c, "other", "v1", tiered.TierL1)
			return nil
		}))
		expect(t, c, "k", "v2", tiered.TierSource)
		expect(t, c, "other", "v1", tiered.TierSource)
		must(t, g.Shutdown(t.Context()))
	})
}

func TestWhatOutlastsAWriteInvalidatesForItself(t *testing.T) {
	for name, outlast := range map[string]func(ctx context.Context, c *cache, commit func()) error{
		"Write": func(ctx context.Context, c *cache, commit func()) error {
			return c.Group().Write(ctx, func(ctx context.Context) error {
				defer commit()
				return c.Delete(ctx, "k")
			})
		},
		"Update": func(ctx context.Context, c *cache, commit func()) error {
			_, err := c.Update(ctx, "k", func(context.Context) (string, error) { commit(); return "v9", nil })
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c, db := cachedOld(t)
				done := make(chan error)
				must(t, c.Group().Write(t.Context(), func(ctx context.Context) error {
					go func() { done <- outlast(ctx, c, func() { time.Sleep(time.Second); db.put("k", "v3") }) }()
					synctest.Wait()
					return nil
				}))
				lookup(t, c, "k")
				must(t, <-done)
				expect(t, c, "k", "v3", tiered.TierSource)
			})
		})
	}
}

func TestNoDeleteIsLostWhileItsWriteEnds(t *testing.T) {
	db := newDatabase()
	c := alone(t, db.config())
	for round := range 200 {
		var keys []string
		var deleting sync.WaitGroup
		must(t, c.Group().Write(t.Context(), func(ctx context.Context) error {
			for i := range 4 {
				key := fmt.Sprint(round, "-", i)
				keys = append(keys, key)
				must(t, c.Set(t.Context(), key, "old"))
				db.put(key, "new")
				deleting.Go(func() { _ = c.Delete(ctx, key) })
			}
			return nil
		}))
		deleting.Wait()
		for _, key := range keys {
			expect(t, c, key, "new", tiered.TierSource)
		}
	}
}

func TestMisuseInAWriteGivesItsErrorAndStillInvalidates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := cachedOld(t, func(c *config) { c.ValidKey = func(key string) bool { return key != "bad" } })
		must(t, c.Group().Write(t.Context(), func(ctx context.Context) error {
			wantErr(t, c.Delete(ctx, string(make([]byte, tiered.MaxKeyBytes+1)), "k"), tiered.ErrInvalidKey)
			wantErr(t, c.Set(ctx, "bad", "v1"), tiered.ErrInvalidKey)
			wantErr(t, c.Group().Invalidate(ctx, "", "tag-other"), tiered.ErrInvalidTag)
			return nil
		}))
		expect(t, c, "k", "v2", tiered.TierSource)
		expect(t, c, "other", "v1", tiered.TierSource)
	})
}

func TestWriteOnAClosedGroupDoesNotRun(t *testing.T) {
	c, _ := cachedOld(t)
	must(t, c.Group().Write(t.Context(), func(ctx context.Context) error {
		must(t, c.Delete(ctx, "k"))
		must(t, c.Group().Close())
		for _, write := range writesOfK {
			wantErr(t, write(ctx, c), tiered.ErrClosed)
		}
		return nil
	}))
	wantErr(t, c.Group().Write(t.Context(), func(context.Context) error { panic("it ran") }), tiered.ErrClosed)
}

func TestShutdownWaitsForAWrite(t *testing.T) {
	for _, groups := range []string{"its own", "another's that has announced in it"} {
		t.Run(groups, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				for _, patience := range []time.Duration{time.Hour, time.Second} {
					c, _ := cachedOld(t)
					g, done := c.Group(), make(chan error, 1)
					if groups != "its own" {
						g = newGroup(t, tiered.GroupConfig{})
					}
					go func() {
						done <- g.Write(t.Context(), func(ctx context.Context) error {
							if g != c.Group() {
								_ = c.Delete(ctx, "k")
							}
							time.Sleep(time.Minute)
							_, err := c.Get(ctx, "k")
							return errors.Join(err, c.Delete(ctx, "k"))
						})
					}()
					synctest.Wait()
					ctx, cancel := context.WithTimeout(t.Context(), patience)
					err := c.Group().Shutdown(ctx)
					if cancel(); patience == time.Hour {
						must(t, err)
						must(t, <-done)
					} else {
						wantErr(t, err, context.DeadlineExceeded)
						wantMention(t, err, "Write")
						wantErr(t, <-done, tiered.ErrClosed)
					}
				}
			})
		})
	}
}

// stepLog notes each step as it ends.
type stepLog struct {
	ended *[]string
	name  string
}

func (l stepLog) Start(ctx context.Context, step tiered.Step) (context.Context, tiered.Span) {
	return ctx, stepLog{l.ended, step.Name}
}

func (stepLog) Link(context.Context) {}

func (l stepLog) End(r tiered.StepResult) {
	*l.ended = append(*l.ended, fmt.Sprint(l.name, " ", r.Outcome, " ", r.Keys))
}

func TestWriteHasASpan(t *testing.T) {
	var ended []string
	c := newCache(t, newGroup(t, tiered.GroupConfig{Tracer: stepLog{ended: &ended}}), newDatabase().config())
	_ = c.Group().Write(t.Context(), func(ctx context.Context) error {
		_ = c.Delete(ctx, "a", "b")
		return errDatabase
	})
	if want := []string{"delete ok 2", "write error 2"}; !slices.Equal(ended, want) {
		t.Errorf("got %q, want %q", ended, want)
	}
}
