package transport

// numKeysArg is where EVALSHA has the number of the declared keys.
const numKeysArg = 2

// Span returns the shard on which a script made by [Script.Across] may reach the key, or nil if the key needs a command of its own.
func (t *Transport) Span(key string) *Shard {
	route := t.routing.current.Load().of(key)
	// Plain servers behind a Cluster's client would not notice a key that is another's.
	if sh := route.shard; t.OneServer() || sh.master.Redirects && sh.checked.Load() >= route.since {
		return sh
	}
	return nil
}

// Across returns the command that runs the script on keys for which [Transport.Span] has given one shard.
// The script gets their number as its last argument.
//
// A Cluster refuses declared keys of several slots, so there the script gets them in ARGV. Redis then checks each
// command of the script instead, and fails it if the key's slot is another master's, or is migrating and lacks the key.
// A script that declares no key is never redirected. That matters, because ASKING would hold for all its keys, and
// let it make one on the new master while the old one still has it.
func (s *Script) Across(t *Transport, keys []string, args ...any) Command {
	c := s.On(keys, append(args, len(keys))...)
	if t.Clustered() {
		c.Args()[numKeysArg] = 0
	}
	return c
}
