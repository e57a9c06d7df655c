/*-------------------------------------------------------------------------
 *
 * login.h
 *	  What one connection shows its broker, to prove who it is.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CLIENT_LOGIN_H
#define CLIENT_LOGIN_H

#include "client/oauth2.h"

typedef struct Login
{
	Client *client;

	/* "mishap" is NULL if there is a proof now.  It may end the login. */
	void (*on_proof)(void *arg, const Mishap *mishap);
	void *arg;

	/* The latest proof. */
	const char *method; /* NULL if there are no credentials */
	char *token;		/* NULL if the method needs none */

	TokenRequest *request;
} Login;

/* Get a fresh proof, unless that is under way.  It may call back at once. */
extern void login_renew(Login *login);

/* The broker would not have the latest proof; say so in our own words. */
extern void login_refused(Login *login, Mishap *mishap);

extern void login_end(Login *login);

#endif /* CLIENT_LOGIN_H */
