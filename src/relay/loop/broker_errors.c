/*-------------------------------------------------------------------------
 *
 * broker_errors.c
 *	  Turning the client's replies into errors for users.
 *
 * A failure to set up a connection is always transient, however sure it is to
 * recur, because it says nothing about any topic or transaction.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "relay/loop/broker_errors.h"

#define ERRCODE_LOGIN_REFUSED ERRCODE_FROM_BROKER(SERVER_AUTHENTICATION_ERROR)

#define GRANT_HINT                                                             \
	"Have the broker's administrator grant the server's login produce and consume on the topic's namespace."
#define PREFIX_HINT                                                            \
	"Begin the server's option subscription_prefix, and each subscription's broker_name, with the login's role."

typedef struct Remedy
{
	int sqlstate; /* also determines the ConnectStep */
	const char *hint;
} Remedy;

static const Remedy remedies[N_CONNECT_ERRORS] = {
	[CONNECT_ERROR_UNREACHABLE] =
		{ERRCODE_SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION,
		 "Check the server's service_url, that the broker is up, and that the address it advertises can be reached from here."},
	[CONNECT_ERROR_NO_LISTENER] =
		{ERRCODE_SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION,
		 "Give every broker an advertised listener with the scheme of service_url, and name it in the option listener_name."},
	[CONNECT_ERROR_BROKER_NEEDS_TLS] =
		{ERRCODE_CONNECTION_FAILURE,
		 "If that port is for TLS, begin service_url with pulsar+ssl://."},
	[CONNECT_ERROR_BROKER_LACKS_TLS] =
		{ERRCODE_CONNECTION_FAILURE,
		 "Give the broker's TLS port in service_url, usually 6651; or begin it with pulsar:// to do without TLS."},
	[CONNECT_ERROR_TLS_FILE] =
		{ERRCODE_CONNECTION_FAILURE,
		 "Check tls_ca_file, tls_cert_file and tls_key_file: each names a PEM file that PostgreSQL's system user can read."},
	[CONNECT_ERROR_UNTRUSTED_CERTIFICATE] =
		{ERRCODE_CONNECTION_FAILURE,
		 "Set the server's tls_ca_file to the authority that signed the broker's certificate, or renew a certificate that has expired."},
	[CONNECT_ERROR_WRONG_HOST] =
		{ERRCODE_CONNECTION_FAILURE,
		 "Use a host that the certificate names, both in service_url and as the broker's advertisedAddress."},
	[CONNECT_ERROR_TLS_PROTOCOL] =
		{ERRCODE_CONNECTION_FAILURE,
		 "See the broker's log. It has to offer TLS 1.2 or later, and may want a client certificate in tls_cert_file."},
	[CONNECT_ERROR_CLIENT_CERTIFICATE] =
		{ERRCODE_LOGIN_REFUSED,
		 "Set tls_cert_file and tls_key_file, in the PUBLIC user mapping, to a current certificate that the broker trusts."},
	[CONNECT_ERROR_LOGIN_FILE] =
		{ERRCODE_LOGIN_REFUSED,
		 "Check the file that the PUBLIC user mapping names, and that PostgreSQL's system user can read it."},
	[CONNECT_ERROR_OAUTH2] =
		{ERRCODE_LOGIN_REFUSED,
		 "Check the oauth2 options of the PUBLIC user mapping, and that the issuer can be reached from here."},
	[CONNECT_ERROR_NO_LOGIN] =
		{ERRCODE_LOGIN_REFUSED,
		 "Give a token, OAuth2 credentials or, with pulsar+ssl://, a client certificate in CREATE USER MAPPING FOR PUBLIC."},
	[CONNECT_ERROR_LOGIN_REFUSED] =
		{ERRCODE_LOGIN_REFUSED,
		 "Check that the credentials of the PUBLIC user mapping are for this cluster, and have not expired. The broker's log has its reason."},
	[CONNECT_ERROR_NO_SYSTEM_GRANT] =
		{ERRCODE_FROM_BROKER(SERVER_AUTHORIZATION_ERROR),
		 "Set the server's option delivery to 'direct', or have the broker's administrator run: pulsar-admin namespaces grant-permission pulsar/system --role ROLE --actions produce,consume"},
};

typedef struct PolicyRefusal
{
	ServerError error;
	const char *words; /* of the broker, whose codes do not tell them apart */
	const char *name;
	const char *command; /* of pulsar-admin */
} PolicyRefusal;

static const PolicyRefusal policies[N_POLICIES] = {
	[POLICY_MAX_PRODUCERS] = {SERVER_PRODUCER_BUSY, "max producers limit",
							  "maxProducersPerTopic",
							  "topicPolicies set-max-producers"},
	[POLICY_MAX_CONSUMERS] = {SERVER_CONSUMER_BUSY,
							  "Topic reached max consumers",
							  "maxConsumersPerTopic",
							  "topicPolicies set-max-consumers"},
	[POLICY_MAX_CONSUMERS_PER_SUBSCRIPTION] =
		{SERVER_CONSUMER_BUSY, "Subscription reached max consumers",
		 "maxConsumersPerSubscription",
		 "topicPolicies set-max-consumers-per-subscription"},
	[POLICY_MAX_SUBSCRIPTIONS] =
		{SERVER_NOT_ALLOWED, "maximum number of subscriptions",
		 "maxSubscriptionsPerTopic",
		 "topicPolicies set-max-subscriptions-per-topic"},
	[POLICY_MAX_TOPICS] = {SERVER_NOT_ALLOWED, "maximum number of topics",
						   "maxTopicsPerNamespace",
						   "namespaces set-max-topics-per-namespace"},
	[POLICY_MAX_MESSAGE_SIZE] = {SERVER_NOT_ALLOWED, "maximum message size",
								 "maxMessageSize",
								 "topicPolicies set-max-message-size"},
	[POLICY_MAX_DELAY] = {SERVER_NOT_ALLOWED, "max allowed delivery delay",
						  "delayedDelivery",
						  "topicPolicies set-delayed-delivery"},
	[POLICY_SUBSCRIPTION_TYPES] =
		{SERVER_NOT_ALLOWED, "sub type", "subscriptionTypesEnabled",
		 "topicPolicies set-subscription-types-enabled"},
	[POLICY_SUBSCRIPTION_PREFIX] = {SERVER_AUTHORIZATION_ERROR,
									"needs to be prefixed",
									"subscriptionAuthMode",
									"namespaces set-subscription-auth-mode"},
	[POLICY_SUBSCRIBE_RATE] = {SERVER_NOT_ALLOWED, "subscribe rate limit",
							   "subscribeRate",
							   "topicPolicies set-subscribe-rate"},
	[POLICY_ENCRYPTION] = {SERVER_METADATA_ERROR, "ncrypt",
						   "encryptionRequired",
						   "namespaces set-encryption-required"},
	[POLICY_SCHEMA_VALIDATION] = {SERVER_INCOMPATIBLE_SCHEMA,
								  "without a schema",
								  "schemaValidationEnforced",
								  "namespaces set-schema-validation-enforce"},
	[POLICY_SCHEMA_UPDATE] = {SERVER_INCOMPATIBLE_SCHEMA,
							  "auto updating is disabled",
							  "isAllowAutoUpdateSchema",
							  "namespaces set-is-allow-auto-update-schema"},
	[POLICY_QUOTA_HOLD] = {SERVER_PRODUCER_BLOCKED_QUOTA_ERROR, "",
						   "backlogQuota", "topicPolicies set-backlog-quota"},
	[POLICY_QUOTA_EXCEPTION] = {SERVER_PRODUCER_BLOCKED_QUOTA_EXCEPTION, "",
								"backlogQuota",
								"topicPolicies set-backlog-quota"},
};

ConnectStep
failure_connect_step(const Failure *failure)
{
	switch (failure->sqlstate)
	{
		case ERRCODE_SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION:
			return CONNECT_STEP_CONNECTION;
		case ERRCODE_CONNECTION_FAILURE:
			return CONNECT_STEP_TLS;
		case ERRCODE_LOGIN_REFUSED:
			return CONNECT_STEP_LOGIN;
		default:
			return CONNECT_STEP_REQUEST;
	}
}

bool
reply_is_refusal(const Reply *reply, ServerError error)
{
	return reply->kind == REPLY_REFUSED && reply->error == error;
}

bool
reply_is_lasting_refusal(const Reply *reply)
{
	Policy policy = reply_policy(reply);

	if (reply->kind != REPLY_REFUSED || policy == POLICY_SUBSCRIBE_RATE)
		return false;
	if (policy == POLICY_ENCRYPTION)
		return true;

	switch (reply->error)
	{
		case SERVER_AUTHENTICATION_ERROR:
		case SERVER_AUTHORIZATION_ERROR:
		case SERVER_CONSUMER_BUSY:
		case SERVER_PRODUCER_BLOCKED_QUOTA_ERROR:
		case SERVER_PRODUCER_BLOCKED_QUOTA_EXCEPTION:
		case SERVER_TOPIC_NOT_FOUND:
		case SERVER_SUBSCRIPTION_NOT_FOUND:
		case SERVER_TOPIC_TERMINATED:
		case SERVER_INVALID_TOPIC_NAME:
		case SERVER_INCOMPATIBLE_SCHEMA:
		case SERVER_CONSUMER_ASSIGN_ERROR:
		case SERVER_NOT_ALLOWED:
		case SERVER_PRODUCER_FENCED:
			return true;
		default:
			return false;
	}
}

Policy
reply_policy(const Reply *reply)
{
	for (Policy policy = POLICY_NONE + 1; policy < N_POLICIES; policy++)
		if (reply_is_refusal(reply, policies[policy].error) &&
			strstr(reply->text, policies[policy].words) != NULL)
			return policy;
	return POLICY_NONE;
}

/* The broker sends some refusals without any text. */
static const char *
text_of(const Reply *reply)
{
	if (reply->text[0] != '\0')
		return reply->text;
	return reply->error == SERVER_TOPIC_NOT_FOUND
			   ? "topic not found"
			   : "the broker refused without saying why";
}

bool
failure_is_over_quota(const Failure *failure)
{
	return failure->sqlstate ==
			   ERRCODE_FROM_BROKER(SERVER_PRODUCER_BLOCKED_QUOTA_ERROR) ||
		   failure->sqlstate ==
			   ERRCODE_FROM_BROKER(SERVER_PRODUCER_BLOCKED_QUOTA_EXCEPTION);
}

void
failure_from_reply(Failure *failure, const Reply *reply)
{
	Remedy remedy = {ERRCODE_OPERATION_TIMEOUT, ""};

	if (reply->cause != CONNECT_ERROR_NONE)
		remedy = remedies[reply->cause];
	else if (reply->kind == REPLY_REFUSED)
		remedy.sqlstate = ERRCODE_FROM_BROKER(reply->error);
	if (reply_is_refusal(reply, SERVER_AUTHORIZATION_ERROR) &&
		remedy.hint[0] == '\0')
		remedy.hint = reply_policy(reply) == POLICY_SUBSCRIPTION_PREFIX
						  ? PREFIX_HINT
						  : GRANT_HINT;

	failure_set(failure, remedy.sqlstate, "%s", text_of(reply));
	failure_set_hint(failure, remedy.hint);
	failure->transient = !reply_is_lasting_refusal(reply);
	failure->is_move =
		reply->is_dropped || reply_is_refusal(reply, SERVER_SERVICE_NOT_READY);
}

void
failure_from_topic_reply(Failure *failure, const Reply *reply,
						 const char *topic)
{
	Policy policy = reply_policy(reply);

	failure_from_reply(failure, reply);

	/* The views show only the message, and its end may be cut off. */
	if (policy != POLICY_NONE)
		failure_reword(
			failure,
			"refused by policy %s of topic \"%s\", which pulsar-admin %s changes: %s",
			policies[policy].name, topic, policies[policy].command,
			text_of(reply));
	failure_set_detail(failure, "The topic is \"%s\".", topic);
}

void
failure_from_coordinator_reply(Failure *failure, const Reply *reply)
{
	if (reply_is_refusal(reply, SERVER_NOT_ALLOWED))
	{
		failure_set(failure, ERRCODE_NOT_ALLOWED,
					"the broker does not allow transactions");
		failure_set_detail(failure, "%s", reply->text);
		failure_set_hint(
			failure,
			"Set transactionCoordinatorEnabled=true on every broker, or the server's option delivery to 'direct'.");
		return;
	}
	failure_from_reply(failure, reply);
	failure->transient = true;
}
