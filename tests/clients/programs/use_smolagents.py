from smolagents import ActionStep, CodeAgent, FinalAnswerTool, OpenAIModel, ToolCallingAgent, tool
from tasks import PERSON_PROMPT, STOCK_PROMPT, STREAM_PROMPT, Person, Stock, get_stock

model = OpenAIModel("granite", api_base="http://127.0.0.1:8000/v1", api_key="unused")


class StockAnswer(FinalAnswerTool):
    def __init__(self):
        super().__init__()
        self.inputs = {"answer": {"type": "integer", "description": "The count."}}

    def forward(self, answer):
        return Stock(count=answer)


def structured():
    """The model's class takes a schema, and leaves the reply for its caller to parse."""
    form = {"type": "json_schema", "json_schema": {"name": "Person", "schema": Person.model_json_schema()}}
    reply = model.generate([{"role": "user", "content": PERSON_PROMPT}], response_format=form)
    return Person.model_validate_json(reply.content)


def tool_loop():
    agent = ToolCallingAgent([tool(get_stock), StockAnswer()], model)
    stock = agent.run(f"{STOCK_PROMPT} Look it up, then call final_answer with the number.")
    return stock


def code_step():
    """This agent sends stop strings beside a schema. So small a model needs temperature 0 to write code."""
    greedy = OpenAIModel("granite", api_base="http://127.0.0.1:8000/v1", api_key="unused", temperature=0)
    agent = CodeAgent([tool(get_stock)], greedy, use_structured_outputs_internally=True)
    steps = agent.run(STOCK_PROMPT, stream=True)
    return next(step for step in steps if isinstance(step, ActionStep)).observations


def stream():
    deltas = model.generate_stream([{"role": "user", "content": STREAM_PROMPT}])
    return [delta.content or "" for delta in deltas]
