package tiered

import (
	"errors"
	"fmt"
	"net/url"
)

// maxInstanceURLBytes keeps small the report that carries the URL to Redis every two seconds.
const maxInstanceURLBytes = 512

// checkInstanceURL says why a text is unfit to be shown as a link. Its errors leave out the text, which may hold a password.
func checkInstanceURL(text string) error {
	if text == "" {
		return nil
	}
	if len(text) > maxInstanceURLBytes {
		return fmt.Errorf("has %d bytes, and may have %d", len(text), maxInstanceURLBytes)
	}
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return errors.New("must be a URL that starts with http:// or https:// and a host")
	}
	if u.User != nil {
		return errors.New("must not have a user name or a password, since every instance's admin page shows it")
	}
	return nil
}
