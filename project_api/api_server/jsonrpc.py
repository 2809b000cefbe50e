"""JSON-RPC 2.0 as the Project API uses it: one request a line, one at a time."""

import json
import re
import shlex
import sys
import traceback
from typing import IO, Any

from api_server.errors import TransportError
from tvm_rnn.errors import TvmRnnError

METHOD_FAILED = -32000
INVALID_REQUEST = -32600
UNKNOWN_METHOD = -32601
INVALID_PARAMS = -32602

_MALFORMED = "a request needs jsonrpc '2.0', a method name, an object as params and an id"
_SECONDS = (int, float, type(None))
#: The JSON types of each method's parameters, all of which are mandatory.
METHODS: dict[str, dict[str, tuple[type, ...]]] = {
    "server_info_query": {"tvm_version": (str,)},
    "generate_project": {
        "model_library_format_path": (str,),
        "standalone_crt_dir": (str, type(None)),
        "project_dir": (str,),
        "options": (dict,),
    },
    "build": {"options": (dict,)},
    "flash": {"options": (dict,)},
    "open_transport": {"options": (dict,)},
    "close_transport": {},
    "read_transport": {"n": (int,), "timeout_sec": _SECONDS},
    "write_transport": {"data": (str,), "timeout_sec": _SECONDS},
}


class InvalidParamsError(Exception):
    """A parameter is missing, surplus or of the wrong form."""


def serve(handler: object, requests: IO[bytes], replies: IO[bytes]) -> None:
    """Call the methods of `handler` until the requests end or one is malformed."""
    for line in requests:
        try:
            request = json.loads(line)
        except (ValueError, RecursionError):
            return
        match request:
            case {"jsonrpc": "2.0", "method": str(method), "params": dict(params), "id": id_} if (
                re.fullmatch(r"[A-Za-z0-9_]+", method) and type(id_) in (str, int, type(None))
            ):
                _send(replies, id_, _call(handler, method, params))
            case _:
                _send(replies, None, _error(INVALID_REQUEST, _MALFORMED))
                return


def _call(handler: object, method: str, params: dict[str, Any]) -> dict[str, Any]:
    if method not in METHODS:
        return _error(UNKNOWN_METHOD, f"there is no method {method}")
    try:
        _check_params(METHODS[method], params)
        return {"result": getattr(handler, method)(**params)}
    except InvalidParamsError as error:
        return _error(INVALID_PARAMS, f"method {method}: {error}")
    except TransportError as error:
        return _error(METHOD_FAILED, type(error).__name__, {"detail": str(error)})
    except TvmRnnError as error:
        return _error(METHOD_FAILED, str(error))
    except ModuleNotFoundError as error:
        module = str(error.name).partition(".")[0]
        package = "pyserial" if module == "serial" else module
        command = shlex.join([sys.executable, "-m", "pip", "install", package])
        return _error(METHOD_FAILED, f"the server's Python lacks {package}. Run: {command}")
    except Exception:
        data = {"traceback": traceback.format_exc()}
        return _error(METHOD_FAILED, f"calling method {method}", data)


def _check_params(expected: dict[str, tuple[type, ...]], params: dict[str, Any]) -> None:
    for name in sorted(expected.keys() ^ params.keys()):
        raise InvalidParamsError(f"{name} is {'missing' if name in expected else 'not accepted'}")
    for name, types in expected.items():
        if type(params[name]) not in types:
            raise InvalidParamsError(f"{name} cannot be of type {type(params[name]).__name__}")


def _error(code: int, message: str, data: dict[str, str] | None = None) -> dict[str, Any]:
    return {"error": {"code": code, "message": message, "data": data}}


def _send(replies: IO[bytes], request_id: object, outcome: dict[str, Any]) -> None:
    replies.write(json.dumps({"jsonrpc": "2.0", "id": request_id, **outcome}).encode() + b"\n")
    replies.flush()
