// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

// make_keys writes the throwaway keys that BoringSSL's runner embeds, and that
// the boring-sys crate leaves out, into the current directory.
package main

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"log"
	"os"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	_, ed25519Key, err := ed25519.GenerateKey(rand.Reader)
	for name, key := range map[string]any{
		"rsa_1024":   must(rsa.GenerateKey(rand.Reader, 1024)),
		"rsa_2048":   must(rsa.GenerateKey(rand.Reader, 2048)),
		"ecdsa_p256": must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)),
		"ecdsa_p384": must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader)),
		"ecdsa_p521": must(ecdsa.GenerateKey(elliptic.P521(), rand.Reader)),
		"channel_id": must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)),
		"ed25519":    must(ed25519Key, err),
	} {
		block := pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))}
		if err := os.WriteFile(name+"_key.pem", pem.EncodeToMemory(&block), 0o600); err != nil {
			log.Fatal(err)
		}
	}
}
