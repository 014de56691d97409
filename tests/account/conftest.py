import pytest
from account import plant


@pytest.fixture
def lab(make_lab):
    return make_lab(plant.CONTRACT)


@pytest.fixture
def shift(lab):
    return lambda *steps, strict=False, **options: lab.run(plant.shift, {"steps": steps, "strict": strict}, **options)
