// Package version holds the release that a binary was built from.
package version

// Version is set by the linker.
var Version = "dev"
