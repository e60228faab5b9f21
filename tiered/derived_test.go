package tiered_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/tiered"
)

// site has pages that are built from cached rows. A page's key lists its rows, separated by commas.
type site struct {
	*tiered.Group
	db          *database
	rows, pages *cache
	builds      atomic.Int64
	// read is how a page's loader gets a row.
	read func(ctx context.Context, key string) (string, error)
}

func newSite(t *testing.T, changes ...func(*config)) *site {
	s := &site{Group: newGroup(t, tiered.GroupConfig{}), db: newDatabase("a", "1", "b", "1", "c", "1")}
	s.rows = newCache(t, s.Group, s.db.config(append([]func(*config){func(c *config) { c.MaxBytes = 64 << 20 }}, changes...)...))
	s.read = s.rows.Get
	s.pages = newCache(t, s.Group, config{Name: "pages", TTL: time.Hour, NotFoundTTL: time.Hour, StaleFor: time.Hour, Load: s.build})
	return s
}

func (s *site) build(ctx context.Context, keys string) (page string, err error) {
	s.builds.Add(1)
	for key := range strings.SplitSeq(keys, ",") {
		row, err := s.read(ctx, key)
		if errors.Is(err, tiered.ErrNotFound) {
			row = "-"
		} else if err != nil {
			return "", err
		}
		page += row
	}
	return page, nil
}

// over adds a cache whose values are those of another.
func (s *site) over(t *testing.T, inner *cache, name string) *cache {
	return newCache(t, s.Group, config{Name: name, TTL: time.Hour, NotFoundTTL: time.Hour, Load: inner.Get})
}

func (s *site) overwrite(t *testing.T, key, value string) {
	t.Helper()
	s.db.put(key, value)
	must(t, s.rows.Delete(t.Context(), key))
}

func taggedByKey(c *config) { c.Tags = func(key, _ string) []string { return []string{"row:" + key} } }

type otherContextKey struct{}

func TestAPageFollowsItsRowsHoweverTheyWereRead(t *testing.T) {
	for name, read := range map[string]func(*site, context.Context, string) (string, error){
		"Get": func(s *site, ctx context.Context, key string) (string, error) { return s.rows.Get(ctx, key) },
		"Lookup": func(s *site, ctx context.Context, key string) (string, error) {
			r, err := s.rows.Lookup(ctx, key)
			return r.Value, err
		},
		"GetMany": func(s *site, ctx context.Context, key string) (string, error) {
			rows, err := s.rows.GetMany(ctx, []string{key})
			return rows[key], err
		},
		"GetOrLoad": func(s *site, ctx context.Context, key string) (string, error) {
			return s.rows.GetOrLoad(ctx, key, func(ctx context.Context) (string, error) { return s.db.load(ctx, key) })
		},
		"GetIfPresent": func(s *site, ctx context.Context, key string) (string, error) {
			if row, ok, err := s.rows.GetIfPresent(ctx, key); ok || err != nil {
				return row, err
			}
			return s.db.load(ctx, key)
		},
		"NoStore": func(s *site, ctx context.Context, key string) (string, error) {
			return s.rows.Get(tiered.NoStore(ctx), key)
		},
		"another spelling": func(s *site, ctx context.Context, key string) (string, error) {
			return s.rows.Get(ctx, strings.ToUpper(key))
		},
		"a child context on another goroutine": func(s *site, ctx context.Context, key string) (row string, err error) {
			ctx, cancel := context.WithTimeout(context.WithValue(ctx, otherContextKey{}, 1), time.Second)
			defer cancel()
			var reading sync.WaitGroup
			reading.Go(func() { row, err = s.rows.Get(ctx, key) })
			reading.Wait()
			return row, err
		},
	} {
		for _, warm := range []bool{false, true} {
			t.Run(fmt.Sprint(name, "/warm=", warm), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					s := newSite(t, func(c *config) {
						if name == "another spelling" {
							c.Normalize = strings.ToLower
						}
					})
					s.read = func(ctx context.Context, key string) (string, error) { return read(s, ctx, key) }
					if warm {
						s.rows.LookupMany(t.Context(), []string{"a", "b", "c"})
					}
					expect(t, s.pages, "a,b", "11", tiered.TierSource)
					expect(t, s.pages, "b,c", "11", tiered.TierSource)
					s.overwrite(t, "a", "2")
					expect(t, s.pages, "a,b", "21", tiered.TierSource)
					expect(t, s.pages, "a,b", "21", tiered.TierL1)
					expect(t, s.pages, "b,c", "11", tiered.TierL1)
				})
			})
		}
	}
}

func TestEveryKindOfWriteReachesEveryLevel(t *testing.T) {
	for name, write := range map[string]func(context.Context, *site) error{
		"Delete":        func(ctx context.Context, s *site) error { return s.rows.Delete(ctx, "a") },
		"DeleteVersion": func(ctx context.Context, s *site) error { return s.rows.DeleteVersion(ctx, "a", 1) },
		"Set":           func(ctx context.Context, s *site) error { return s.rows.Set(ctx, "a", "2") },
		"Clear":         func(ctx context.Context, s *site) error { return s.rows.Clear(ctx) },
		"Invalidate":    func(ctx context.Context, s *site) error { return s.Invalidate(ctx, "row:a") },
		"Update": func(ctx context.Context, s *site) error {
			_, err := s.rows.Update(ctx, "a", func(context.Context) (string, error) { return "2", nil })
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newSite(t, taggedByKey, func(c *config) {
					c.Version = func(row string) int64 { return int64(row[0] - '0') }
				})
				expect(t, s.pages, "a,b", "11", tiered.TierSource)
				top := s.pages
				for level := range 5 {
					top = s.over(t, top, fmt.Sprint("level", level))
				}
				expect(t, top, "a,b", "11", tiered.TierSource)
				expect(t, top, "b,c", "11", tiered.TierSource)
				s.db.put("a", "2")
				must(t, write(t.Context(), s))
				expect(t, top, "a,b", "21", tiered.TierSource)
				if name != "Clear" {
					expect(t, top, "b,c", "11", tiered.TierL1)
				}
			})
		})
	}
}

func TestWhatRestsOnNotFoundFollowsTheNewRow(t *testing.T) {
	for name, write := range map[string]func(context.Context, *site) error{
		"Delete":     func(ctx context.Context, s *site) error { return s.rows.Delete(ctx, "new") },
		"Invalidate": func(ctx context.Context, s *site) error { return s.Invalidate(ctx, "row:new") },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newSite(t, taggedByKey)
				copies := s.over(t, s.rows, "copies")
				expect(t, s.pages, "a,new", "1-", tiered.TierSource)
				wantErr(t, lookup(t, copies, "new").Err, tiered.ErrNotFound)
				s.overwrite(t, "c", "2")
				expect(t, s.pages, "a,new", "1-", tiered.TierL1)
				s.db.put("new", "2")
				must(t, write(t.Context(), s))
				expect(t, s.pages, "a,new", "12", tiered.TierSource)
				expect(t, copies, "new", "2", tiered.TierSource)
			})
		})
	}
}

func TestAPageThatHidAFailedReadFollowsWhatThatHadRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		checked := newCache(t, s.Group, config{
			Name: "checked", TTL: time.Hour, IsFailure: func(error) bool { return false },
			Load: func(ctx context.Context, key string) (string, error) {
				row, err := s.rows.Get(ctx, key)
				if row == "1" {
					return "", errors.New("revoked")
				}
				return row, err
			},
		})
		s.read = func(ctx context.Context, key string) (string, error) {
			row, _ := checked.Get(ctx, key)
			return "[" + row + "]", nil
		}
		expect(t, s.pages, "a", "[]", tiered.TierSource)
		s.overwrite(t, "a", "2")
		expect(t, s.pages, "a", "[2]", tiered.TierSource)
	})
}

func TestAPageEndsWithTheExpiryOfARowButNotWithItsTTL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		end := time.Now().Add(10 * time.Minute)
		s := newSite(t, func(c *config) {
			c.Expiry = func(key, _ string) (never time.Time) {
				if key == "a" {
					return end
				}
				return never
			}
		})
		top := s.over(t, s.pages, "top")
		expect(t, top, "a,b", "11", tiered.TierSource)
		expect(t, top, "b,c", "11", tiered.TierSource)
		time.Sleep(time.Until(end) - time.Millisecond)
		expect(t, top, "a,b", "11", tiered.TierL1)
		time.Sleep(time.Millisecond)
		s.db.fail(errDatabase)
		wantErr(t, lookup(t, top, "a,b").Err, errDatabase) // and no stale page
		expect(t, top, "b,c", "11", tiered.TierL1)
	})
}

func TestAWriteDuringABuildWins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		expect(t, s.rows, "a", "1", tiered.TierSource)
		held := s.db.holdNext()
		early := inBackground(t.Context(), s.pages, "a,b")
		<-held.reached
		s.overwrite(t, "a", "2")
		late := inBackground(t.Context(), s.pages, "a,b")
		synctest.Wait()
		held.release()
		equal(t, "the page of a read from before the write", (<-early).Value, "11")
		equal(t, "the page of a read from after it", (<-late).Value, "21")
		expect(t, s.pages, "a,b", "21", tiered.TierL1)
	})
}

func TestAPageOfAWrittenRowIsNoStaleAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		expect(t, s.pages, "a", "1", tiered.TierSource)
		expect(t, s.pages, "b", "1", tiered.TierSource)
		time.Sleep(time.Hour)
		s.overwrite(t, "a", "2")
		s.db.fail(errDatabase)
		wantErr(t, lookup(t, s.pages, "a").Err, errDatabase)
		expectStale(t, s.pages, "b", "1")
	})
}

func TestALongListIsCachedAndFollowsItsRows(t *testing.T) {
	for length, exact := range map[int]bool{5000: true, 2*tiered.MaxDependencies + 5: false} {
		t.Run(strconv.Itoa(length), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newSite(t, taggedByKey)
				keys := make([]string, length)
				for i := range keys {
					keys[i] = strconv.Itoa(i)
					must(t, s.rows.Set(t.Context(), keys[i], "1"))
				}
				list := newCache(t, s.Group, config{Name: "list", TTL: time.Hour, Load: func(ctx context.Context, _ string) (string, error) {
					rows, err := s.rows.GetMany(ctx, keys)
					return rows["0"] + rows[keys[length-1]], err
				}})
				top := s.over(t, list, "top")
				expect(t, top, "all", "11", tiered.TierSource)
				expect(t, top, "all", "11", tiered.TierL1)
				if s.overwrite(t, "a", "2"); exact {
					expect(t, top, "all", "11", tiered.TierL1)
				}
				s.overwrite(t, "0", "2")
				expect(t, top, "all", "21", tiered.TierSource)
				s.db.put(keys[length-1], "3")
				must(t, s.Invalidate(t.Context(), "row:"+keys[length-1]))
				expect(t, top, "all", "23", tiered.TierSource)
				expect(t, top, "all", "23", tiered.TierL1)
			})
		})
	}
}

func TestAPageFollowsARowThatCannotBeCached(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, func(c *config) { c.Tags = func(string, string) []string { return []string{"row", ""} } })
		expect(t, s.pages, "a", "1", tiered.TierSource)
		expect(t, s.pages, "a", "1", tiered.TierL1)
		s.db.put("a", "2")
		must(t, s.Invalidate(t.Context(), "row"))
		expect(t, s.pages, "a", "2", tiered.TierSource)
	})
}

func TestTheResultOfAnUpdateFollowsWhatItsFunctionRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		expect(t, s.rows, "a", "1", tiered.TierSource)
		_, err := s.pages.Update(t.Context(), "a", func(ctx context.Context) (string, error) { return s.build(ctx, "a") })
		must(t, err)
		expect(t, s.pages, "a", "1", tiered.TierL1)
		s.overwrite(t, "a", "2")
		expect(t, s.pages, "a", "2", tiered.TierSource)
	})
}

func TestALoaderThatFillsAnotherCacheByHandIsCached(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		s.read = func(ctx context.Context, key string) (string, error) {
			if row, ok, err := s.rows.GetIfPresent(ctx, key); ok || err != nil {
				return row, err
			}
			return "1", s.rows.Set(ctx, key, "1")
		}
		expect(t, s.pages, "a,b", "11", tiered.TierSource)
		time.Sleep(30 * time.Second)
		expect(t, s.pages, "a,b", "11", tiered.TierL1)
	})
}

func TestOnlyALoadersOwnWritesSpareItsValue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, meanwhile := newSite(t), func() {}
		s.read = func(ctx context.Context, key string) (string, error) {
			row, err := s.rows.Get(ctx, key)
			meanwhile()
			return row, errors.Join(err, s.rows.Delete(ctx, key), s.rows.Set(ctx, key, row))
		}
		expect(t, s.pages, "a", "1", tiered.TierSource)
		expect(t, s.pages, "a", "1", tiered.TierL1)
		s.overwrite(t, "a", "2")
		meanwhile = func() { s.overwrite(t, "a", "3") }
		expect(t, s.pages, "a", "2", tiered.TierSource)
		equal(t, "the tier after another's write during the build", lookup(t, s.pages, "a").Tier, tiered.TierSource)
	})
}

func TestAnUpdateThatReadsItsOwnKeyKeepsItsResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		_, err := s.rows.Update(t.Context(), "a", func(ctx context.Context) (string, error) {
			row, err := s.rows.Get(ctx, "a")
			return row + "!", err
		})
		must(t, err)
		expect(t, s.rows, "a", "1!", tiered.TierL1)
	})
}

func TestReadsBesideALoadAreNoDependencies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		expect(t, s.rows, "c", "1", tiered.TierSource)
		held := s.db.holdNext()
		page := inBackground(t.Context(), s.pages, "a")
		<-held.reached
		expect(t, s.rows, "c", "1", tiered.TierL1)
		held.release()
		<-page
		s.overwrite(t, "c", "2")
		expect(t, s.pages, "a", "1", tiered.TierL1)
	})
}

func TestAPageOfARowThatIsKnownToBeOutdatedIsNotKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, func(c *config) { c.Version = func(row string) int64 { return int64(row[0] - '0') } })
		must(t, s.rows.DeleteVersion(t.Context(), "a", 1))
		expect(t, s.pages, "a", "1", tiered.TierSource) // the replica is behind
		s.db.put("a", "2")
		expect(t, s.pages, "a", "2", tiered.TierSource)
	})
}
