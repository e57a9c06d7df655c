/*-------------------------------------------------------------------------
 *
 * login.c
 *	  What one connection shows its broker, to prove who it is.
 *
 * That is a token if there is any way to get one.  Otherwise it is the client
 * certificate, which the broker has seen by then, and only needs pointing to.
 *
 *-------------------------------------------------------------------------
 */
#include <stdlib.h>
#include <string.h>

#include "client/login.h"
#include "client/pool.h"

static void
keep_token(Login *login, Bytes token)
{
	free(login->token);
	login->token = memcpy(wire_alloc0(token.len + 1), token.data, token.len);
	login->method = "token";
}

static void
on_oauth2_token(void *arg, const char *token, const Mishap *mishap)
{
	Login *login = arg;

	login->request = NULL;
	if (token != NULL)
		keep_token(login, bytes_from_string(token));
	login->on_proof(login->arg, mishap);
}

static bool
read_token_file(Login *login, const char *path, Mishap *mishap)
{
	ByteBuffer contents = {0};
	bool is_good =
		credentials_read_file(path, &contents, TROUBLE_LOGIN_FILE, mishap);
	Bytes token = buffer_bytes(&contents);

	if (is_good && credentials_find_token(&token))
		keep_token(login, token);
	else if (is_good)
		is_good = mishap_set(
			mishap, TROUBLE_LOGIN_FILE,
			"file \"%s\" has to hold one token, on one line, and nothing else",
			path);
	buffer_free(&contents);
	return is_good;
}

/* Whatever the broker finds wrong with a token, it will next time too. */
static void
forget_token(const Login *login)
{
	if (login->token != NULL)
		oauth2_forget(login->token);
}

void
login_renew(Login *login)
{
	const Credentials *credentials = &login->client->credentials;
	bool is_good = true;
	Mishap mishap;

	if (credentials_use_oauth2(credentials))
	{
		forget_token(login);
		if (login->request == NULL)
			login->request =
				oauth2_request(login->client, on_oauth2_token, login);
		return;
	}

	if (credentials->token_file[0] != '\0')
		is_good = read_token_file(login, credentials->token_file, &mishap);
	else if (credentials->token[0] != '\0')
		keep_token(login, bytes_from_string(credentials->token));
	else if (credentials->tls_cert_file[0] != '\0' && login->client->url.tls)
		login->method = "tls";
	login->on_proof(login->arg, is_good ? NULL : &mishap);
}

void
login_refused(Login *login, Mishap *mishap)
{
	forget_token(login);
	if (login->method == NULL)
		mishap_set(mishap, TROUBLE_NO_LOGIN,
				   "authentication failed: the broker requires a login");
	else
		mishap_set(mishap, TROUBLE_LOGIN_REFUSED,
				   "authentication failed: the broker refused the %s",
				   login->token ? "token" : "client certificate");
}

void
login_end(Login *login)
{
	if (login->request != NULL)
		oauth2_cancel(login->request);
	free(login->token);
}
