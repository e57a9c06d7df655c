/*-------------------------------------------------------------------------
 *
 * fuzz_url.c
 *	  Service URLs, as users type them and as brokers redirect to them.
 *
 *-------------------------------------------------------------------------
 */
#include <string.h>

#include "fuzz/target.h"
#include "wire/address.h"

static void
check_round_trip(const ServiceUrl *url)
{
	char text[MAX_SERVICE_HOSTS * (HOST_NAME_SIZE + 16)];
	char *end = stpcpy(text, url->tls ? "pulsar+ssl://" : "pulsar://");
	ServiceUrl again;

	require(url->n_hosts >= 1 && url->n_hosts <= MAX_SERVICE_HOSTS);
	for (int i = 0; i < url->n_hosts; i++)
	{
		const HostPort *host = &url->hosts[i];

		require(host->port != 0);
		end += snprintf(end, text + sizeof(text) - end,
						strchr(host->host, ':') ? "[%s]:%d," : "%s:%d,",
						host->host, host->port);
	}
	end[-1] = '\0';

	require(parse_service_url(text, &again) == NULL);
	require(again.tls == url->tls && again.n_hosts == url->n_hosts);
	for (int i = 0; i < url->n_hosts; i++)
	{
		require(strcmp(again.hosts[i].host, url->hosts[i].host) == 0);
		require(again.hosts[i].port == url->hosts[i].port);
	}
}

void
fuzz(Bytes input)
{
	char *text = input_as_string(input);
	ServiceUrl url;

	if (parse_service_url(text, &url) == NULL)
		check_round_trip(&url);
	free(text);
}

void
make_seeds(void)
{
	sow_text("pulsar://localhost");
	sow_text("PULSAR+SSL://a.example:6651,[::1]:65535,[2001:db8::1],b_1/");
	sow_text("https://user@a.example:8080/admin");
}
