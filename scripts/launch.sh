# shellcheck shell=sh
# Sourced by the commands, which are written in Python and so cannot install it themselves.

# launch CHECKOUT MODULE [ARGUMENT...]
launch() {
	checkout=$(cd "$1" && pwd)
	module=$2
	shift 2
	if ! command -v python3 >/dev/null; then
		case " $* " in *" --help "* | *" -h "*)
			sed -n 's/^# //p' "$0"
			echo "Run it with no options to install Python, which the full help needs."
			exit
			;;
		esac
		echo "About to install with apt-get: python3 python3-venv" >&2
		as_root=
		[ "$(id -u)" = 0 ] || as_root=sudo
		$as_root apt-get update -qq >&2
		$as_root env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 \
			apt-get install -y -qq --no-install-recommends python3 python3-venv >&2
		echo >&2
	fi
	PYTHONPATH=$checkout:$checkout/scripts:$checkout/test exec python3 -m "commands.$module" "$@"
}
